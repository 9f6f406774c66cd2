"""What the edits that wrap a data set or an optimizer's groups have in common."""

from __future__ import annotations

import ast
import re

from ..adoption.editor import Editor
from ..adoption.loader import find_call
from ..adoption.source import argument, last_name, source_of
from ..adoption.text import Unsafe


def loader_call(editor: Editor) -> ast.Call:
    call = find_call(editor, editor.layout.loader)
    others = editor.other_loader_stacks()
    if last_name(call) != "DataLoader" or any(each.arg is None for each in call.keywords):
        raise Unsafe("the loader is not built by a plain call of DataLoader")
    if any(call in calls for stack in others for calls in editor.project.calls_in(stack[:3])):
        raise Unsafe("the same call builds other loaders too")
    if editor.project.mentions(r"(?<!self)\.dataset\.\w"):
        raise Unsafe("the script reads the data set's attributes through a loader")
    return call


def dataset_of(call: ast.Call) -> ast.expr:
    if (dataset := argument(call, "dataset", 0)) is None:
        raise Unsafe("the loader is not built by a plain call of DataLoader")
    return dataset


def wrap_dataset(call: ast.Call, definition: str) -> None:
    wrap(dataset_of(call), definition)
    # What `__getitems__` gives is a batch already.
    if "__getitems__" in definition:
        if argument(call, "collate_fn", 6):
            raise Unsafe("the loader is given a collate_fn")
        source_of(call).add_keyword(call, "collate_fn", "torch.utils.data.default_convert")


def wrap(node: ast.expr, definition: str) -> None:
    source, name = source_of(node), re.findall(r"(?:class|def) (\w+)", definition)[0]
    if source.unused_name(name) != name:
        raise Unsafe(f"the name {name} is taken")
    source.define(definition)
    source.enclose(node, f"{name}(", ")")
