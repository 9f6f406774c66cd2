"""Joins the groups that the script passes to its optimizer."""

from __future__ import annotations

from typing import Any

from ...adoption.editor import Editor
from ...adoption.model import optimizer_call
from ...adoption.source import argument, last_name
from ...adoption.text import Unsafe
from ..fix_edit import wrap

_MERGE_GROUPS = '''
def merge_groups(groups):
    """Joins the optimizer's groups that have equal settings."""
    merged = {}
    for group in groups:
        settings = {name: value for name, value in group.items() if name != "params"}
        weights = [group["params"]] if torch.is_tensor(group["params"]) else group["params"]
        merged.setdefault(repr(settings), {**settings, "params": []})["params"].extend(weights)
    return list(merged.values())
'''


def edit(editor: Editor, _knob: str, _value: Any) -> None:
    if editor.project.mentions(r"\.param_groups\b|cheduler|opt\w*\.(load_)?state_dict"):
        raise Unsafe("a scheduler, a checkpoint or the script itself relies on the groups")
    for optimizer in editor.layout.optimizers:
        groups = argument(optimizer_call(editor, optimizer), "params", 0)
        if groups is None or last_name(groups) == "parameters":
            raise Unsafe("the optimizer's groups are not passed as one argument")
        wrap(groups, _MERGE_GROUPS)
