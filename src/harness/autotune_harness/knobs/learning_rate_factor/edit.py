"""Writes the scaled rate where the script sets its own, or else a call of `scale_learning_rate`."""

import contextlib

from ...patch import trainers
from ...patch.editor import Editor
from ...patch.model import optimizer_call
from ...patch.settings import Wanted
from ...patch.source import argument, last_name
from ...patch.text import Unsafe
from ..fix_edit import call_at_top


def edit(editor: Editor, knob: str, factor: float) -> None:
    # `autotune` gives the script's own rate only if all its later rates are multiples of it.
    if (own := editor.request.own.get(knob)) is not None:
        with contextlib.suppress(Unsafe), editor.all_or_nothing():
            _set_rate(editor, own, float(f"{own * factor:.6g}"))
            return
    call_at_top(editor, "scaled_learning", "scale_learning_rate", repr(factor))


def _set_rate(editor: Editor, own: float, rate: float) -> None:
    if trainers.in_use(editor) is trainers.HUGGING_FACE:
        wanted = Wanted(rate, own, set_by="learning_rate")
        trainers.set_arguments(editor, {trainers.HUGGING_FACE: {"learning_rate": wanted}})
        return
    if len(editor.layout.optimizers) != 1:
        raise Unsafe("the script has several optimizers")
    (optimizer,) = editor.layout.optimizers
    call = optimizer_call(editor, optimizer)
    if last_name(call) != optimizer.class_name or argument(call, "lr", 1) is None:
        raise Unsafe("the script does not pass the rate to the optimizer itself")
    editor.set_argument(call, "lr", Wanted(rate, own), optimizer.built, position=1)
