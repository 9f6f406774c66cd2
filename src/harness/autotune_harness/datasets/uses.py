"""Tells what one mention of a variable in the user's source does with it."""

from __future__ import annotations

import ast
import enum
from typing import Any

from ..patch.source import around, inside, is_called, last_name, parent

_GROWING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put"}
_SHRINKING = {"remove", "discard", "clear", "pop", "popleft", "popitem", "subtract"}
_REWRITING = {"sort", "reverse", "rotate", "fill", "itemset", "load_state_dict", "move_to_end"}
# These functions write to their first argument.
_WRITING_FUNCTIONS = {"shuffle", "copyto", "put", "putmask", "place", "at", "heappush", "insort"}
# These attributes give the same memory under another name.
_VIEWS = {"data", "numpy", "detach", "flat", "loc", "iloc", "at", "iat", "view"}


class Use(enum.Enum):
    READS = enum.auto()
    # `len(rows)`.
    COUNTS = enum.auto()
    # `data.rows = ...`.
    ASSIGNS = enum.auto()
    # `rows[3] = ...`, `rows.sort()`.
    REWRITES = enum.auto()
    # `rows.append(...)`, `rows.clear()`.
    RESIZES = enum.auto()

    @property
    def writes(self) -> bool:
        return self not in (Use.READS, Use.COUNTS)


def use_of(node: Any) -> Use:
    if isinstance(node, ast.Call):
        return Use.ASSIGNS if last_name(node) == "setattr" else Use.READS
    if not isinstance(node.ctx, ast.Load):
        return Use.ASSIGNS
    whole = with_items(node)
    outer = parent(whole)
    if not isinstance(getattr(whole, "ctx", ast.Load()), ast.Load):
        return Use.REWRITES
    if isinstance(outer, ast.Attribute) and is_called(outer):
        if outer.attr in _GROWING | _SHRINKING:
            return Use.RESIZES if whole is node else Use.REWRITES
        in_place = outer.attr.endswith("_") and not outer.attr.endswith("__")
        if outer.attr in _REWRITING or in_place:
            return Use.REWRITES
    if isinstance(outer, ast.Call) and outer.args[:1] == [whole]:
        if last_name(outer) in _WRITING_FUNCTIONS:
            return Use.REWRITES
        if last_name(outer) == "len":
            return Use.COUNTS
    return Use.REWRITES if getattr(outer, "arg", None) == "out" else Use.READS


def gives_value(node: Any) -> bool:
    """Whether the code goes on with what it finds there, as `rows.pop()` may besides writing."""
    if not use_of(node).writes:
        return True
    call = parent(parent(with_items(node)))
    return isinstance(call, ast.Call) and not isinstance(parent(call), ast.Expr)


def with_items(node: Any) -> Any:
    """The expression that picks a part of it, such as `rows[3]["label"]` for `rows`."""
    while True:
        outer = parent(node)
        if isinstance(outer, ast.Subscript) and outer.value is node:
            node = outer
        elif isinstance(outer, ast.Attribute) and outer.attr in _VIEWS:
            node = parent(outer) if is_called(outer) else outer
        else:
            return node


def key_of(node: Any) -> str | None:
    """The text between the brackets of `table["key"]` or `table.get("key")`."""
    outer, key = parent(node), None
    if isinstance(outer, ast.Subscript) and outer.value is node:
        key = outer.slice
    elif isinstance(outer, ast.Attribute) and outer.attr == "get":
        key = next(iter(getattr(parent(outer), "args", ())), None)
    is_text = isinstance(key, ast.Constant) and isinstance(key.value, str)
    return repr(vars(key)["value"]) if is_text else None


def fills_on_first_use(node: Any, name: str) -> bool:
    """Whether a write depends on a test of the same variable, as in `if self.file is None:`."""
    tests = (each.test for each in around(node, ast.If))
    parts = (part for test in tests for part in inside(test, ast.expr))
    return any(name in (last_name(part), getattr(part, "value", None)) for part in parts)
