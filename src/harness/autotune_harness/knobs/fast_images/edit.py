"""Calls `speed_up_images` at the top of the script, which serves training and validation."""

from typing import Any

from ...patch.editor import Editor
from ..fix_edit import call_at_top


def edit(editor: Editor, _knob: str, value: Any) -> None:
    if value:
        call_at_top(editor, "fast_images", "speed_up_images")
