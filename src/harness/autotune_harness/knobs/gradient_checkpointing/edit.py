"""Calls `checkpoint_only_when_needed` at the top of the script."""

from typing import Any

from ...patch.editor import Editor
from ..fix_edit import call_at_top


def edit(editor: Editor, _knob: str, value: Any) -> None:
    if not value:
        call_at_top(editor, "needless_checkpoints", "checkpoint_only_when_needed")
