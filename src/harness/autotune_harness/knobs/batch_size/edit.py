"""Writes `batch_size` where the script builds its training loader."""

from __future__ import annotations

from ...patch.editor import Editor
from ..loader_edit import set_option


def edit(editor: Editor, knob: str, value: int) -> None:
    set_option(editor, knob, value)
