"""Passes the model to `merge_micro_batches` where the script builds it."""

from typing import Any

from ...patch import fixes_file
from ...patch.editor import Editor
from ...patch.model import add_after_building, models
from ...patch.source import Source


def edit(editor: Editor, knob: str, value: Any) -> None:
    def merging(source: Source, name: str) -> str:
        fix = fixes_file.use(editor.project, source, "merged_micro_batches", "merge_micro_batches")
        return f"{fix}({name})"

    # The detector gives the numbers of the models that gain.
    detected = editor.layout.fixes.get(knob)
    for number, model in enumerate(models(editor) if value else ()):
        if not detected or number in detected:
            add_after_building(editor, model, merging)
