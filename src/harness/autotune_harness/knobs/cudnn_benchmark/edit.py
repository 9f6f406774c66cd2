"""Writes `torch.backends.cudnn.benchmark`."""

from __future__ import annotations

from ...adoption import process, trainers
from ...adoption.editor import Editor
from ...adoption.settings import Wanted


def edit(editor: Editor, knob: str, on: bool) -> None:
    if trainers.apply(editor, knob, on):
        return
    values = process.assigned_to(editor, "cudnn.benchmark")
    literals = [each for each in values if getattr(each, "value", None) is on]
    if not any(editor.switch(each, True, "cudnn") for each in literals):
        process.set_once(
            editor, values, Wanted(on, not on), f"torch.backends.cudnn.benchmark = {on}"
        )
