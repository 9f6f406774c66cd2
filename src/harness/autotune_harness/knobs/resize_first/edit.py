"""Passes the training loader through `resize_first`."""

from typing import Any

from ...patch.editor import Editor
from ..fix_edit import loader_or_dataset, wrap


def edit(editor: Editor, _knob: str, value: Any) -> None:
    if value:
        wrap(editor, loader_or_dataset(editor), "early_resize", "resize_first")
