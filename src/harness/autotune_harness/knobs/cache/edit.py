"""Passes the training loader through those of the caches that its detector found to be of use."""

from typing import Any

from ...patch.editor import Editor
from ..fix_edit import loader_or_dataset, wrap

_MODULES = {
    "cache_samples": "sample_cache",
    "cache_tokens": "cached_tokens",
    "cache_collate_calls": "cached_sites",
}


def edit(editor: Editor, knob: str, value: Any) -> None:
    if value != "memory":
        return
    found = editor.layout.fixes.get(knob)
    # Earlier releases have noted only the limit.
    found = found if isinstance(found, dict) else {"limit_bytes": found}
    limit, node = found["limit_bytes"], loader_or_dataset(editor)
    more = f", limit_bytes={limit:_}" if isinstance(limit, int) else ""
    for name in found.get("calls") or ["cache_samples"]:
        wrap(editor, node, _MODULES[name], name, more)
