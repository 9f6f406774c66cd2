"""Writes a call of `speed_up_schedule`."""

from ...patch.editor import Editor
from ..fix_edit import call_at_top


def edit(editor: Editor, _knob: str, factor: float) -> None:
    call_at_top(editor, "scaled_learning", "speed_up_schedule", repr(factor))
