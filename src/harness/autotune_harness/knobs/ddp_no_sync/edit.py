"""Calls `exchange_once_per_update` at the top of the script."""

from typing import Any

from ...patch.editor import Editor
from ..fix_edit import call_at_top


def edit(editor: Editor, _knob: str, value: Any) -> None:
    if value:
        call_at_top(editor, "gradient_exchange", "exchange_once_per_update")
