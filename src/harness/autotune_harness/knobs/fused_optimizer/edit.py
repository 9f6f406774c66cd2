"""Writes `fused=True` in the call that builds the optimizer."""

from __future__ import annotations

from ...adoption import trainers
from ...adoption.editor import Editor
from ...adoption.model import optimizer_call
from ...adoption.settings import Wanted
from ...adoption.source import argument, source_of
from ...adoption.tracing import Lookup


def edit(editor: Editor, knob: str, on: bool) -> None:
    if trainers.apply(editor, knob, on):
        return
    for optimizer in editor.layout.optimizers:
        if optimizer.class_name in ("Adam", "AdamW", "SGD", "Adagrad"):
            # Hydra may build it from a part of its configuration.
            groups = [each for each in editor.layout.options if each.owner == optimizer.class_name]
            lookups = [Lookup(("fused",), optimizer.class_name)]
            if groups and editor.set_setting(lookups, Wanted(on, not on)):
                continue
            call = optimizer_call(editor, optimizer)
            editor.set_argument(call, "fused", Wanted(on, not on), optimizer.built)
            if on and (foreach := argument(call, "foreach")):
                source_of(call).rewrite(foreach, "None")
