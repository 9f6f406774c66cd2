"""Calls `exchange_once_per_update` at the top of the script."""

from typing import Any

from ...patch import fixes_file
from ...patch.editor import Editor


def edit(editor: Editor, _knob: str, value: Any) -> None:
    if value:
        source = editor.main_source()
        fix = fixes_file.use(
            editor.project, source, "gradient_exchange", "exchange_once_per_update"
        )
        source.insert_at_top(
            editor.unless_imported(source, source.tree, f"{fix}()"), needs_torch=False
        )
