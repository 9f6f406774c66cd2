"""Tells whether a running loop goes through an array's elements, as one operation could instead.

It is called from a trace function, and so reads values without running any of the script's code.
"""

from __future__ import annotations

import ast
import inspect
import math
import numbers
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from ..datasets.script_code import parse
from ..patch.source import inside, parent

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_VARIABLES = (ast.Name, ast.Attribute)
# With more elements than this in each turn, the time goes to arithmetic and not to the turns.
_MOST_ELEMENTS = 8192


class ElementLoop(NamedTuple):
    file: str
    first_line: int
    last_line: int

    def holds(self, file: str, line: int) -> bool:
        return file == self.file and self.first_line <= line <= self.last_line


def running_in(frame: FrameType) -> ElementLoop | None:
    """The innermost loop around the frame's line, if it is such a loop."""
    code, source = frame.f_code, parse(frame.f_code.co_filename)
    loops: list[Any] = [
        node
        for node in (source.nodes if source else ())
        if isinstance(node, (ast.For, ast.While, *_COMPREHENSIONS))
        and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]
    if not loops or not _Loop(loops[-1], frame).takes_elements():
        return None
    return ElementLoop(code.co_filename, loops[-1].lineno, loops[-1].end_lineno)


class _Loop:
    def __init__(self, node: Any, frame: FrameType) -> None:
        self._node = node
        # Before Python 3.12 a comprehension has a frame of its own.
        is_comprehension = frame.f_code.co_name.endswith(("comp>", "<genexpr>"))
        outer = frame.f_back.f_locals if is_comprehension and frame.f_back else {}
        self._names = {**frame.f_globals, **outer, **frame.f_locals}
        self._heads: list[Any] = [*inside(node, ast.For), *inside(node, ast.comprehension)]
        self._targets = [name for head in self._heads for name in inside(head.target, ast.Name)]
        self._assigned = {
            ast.unparse(each)
            for each in ast.walk(node)
            if isinstance(each, _VARIABLES) and isinstance(each.ctx, ast.Store)
        }

    def takes_elements(self) -> bool:
        items = list(map(self._value, self._targets))
        if any(inside(self._node, ast.Yield)) or not all(map(_is_data, items)):
            return False
        iterated = [self._value(e) for head in self._heads for e in inside(head.iter, ast.expr)]
        indexed = list(self._indexed())
        # Separate tensors, such as weights or sequences to be padded, may differ in their shapes.
        if any(map(_holds_objects, [*iterated, *(base for base, _ in indexed)])):
            return False
        sizes = [_taken(shape, indices) for base, indices in indexed if (shape := _shape(base))]
        if any(map(_shape, iterated)):
            sizes += [math.prod(_shape(each) or ()) for each in items]
        elif any(map(_shape, items)):
            return False
        return bool(sizes) and max(sizes) <= _MOST_ELEMENTS and not self._is_recurrence()

    def _indexed(self) -> Iterator[tuple[Any, list[ast.expr]]]:
        """Each value whose indices change from turn to turn, with those."""
        for node in inside(self._node, ast.Subscript):
            base, indices = _indexing(node)
            if not _is_indexed_further(node) and _names_in(indices) & self._assigned:
                yield self._value(base), indices

    def _is_recurrence(self) -> bool:
        """Whether a turn uses what the one before has computed, other than to add to it."""
        if isinstance(self._node, _COMPREHENSIONS):
            return False
        written, sums = {name.id for name in self._targets}, set()
        for node in (each for part in self._node.body for each in _in_running_order(part)):
            if not isinstance(node, _VARIABLES) or (name := ast.unparse(node)) in written:
                continue
            if _is_summed(node):
                sums.add(name)
            elif isinstance(node.ctx, ast.Store) and not isinstance(parent(node), ast.AugAssign):
                written |= {name} - sums
            elif self._changes(node) and _is_real(self._value(node)):
                return True
        return self._reads_what_it_stores()

    def _changes(self, variable: ast.expr) -> bool:
        """Whether the loop assigns it, or changes it in place as `state.mul_(decay)` does."""
        method = getattr(parent(variable), "attr", "")
        is_in_place = method.endswith("_") and not method.endswith("__")
        return is_in_place or ast.unparse(variable) in self._assigned

    def _reads_what_it_stores(self) -> bool:
        """As in `table[i] = f(table[i - 1])`, `states.append(f(states[-1]))`, or
        `states[layer] = f(states[layer])` in a loop over time."""
        places = [
            (each.ctx, *_indexing(each))
            for each in inside(self._node, ast.Subscript)
            if not _is_indexed_further(each)
        ]
        stored = {ast.unparse(base) for use, base, _ in places if isinstance(use, ast.Store)}
        growing = (each for each in inside(self._node, ast.Attribute) if each.attr == "append")
        stored |= {ast.unparse(each.value) for each in growing}
        is_for = isinstance(self._node, ast.For)
        counters = _names_in([self._node.target if is_for else self._node.test])
        return any(
            any(isinstance(index, (ast.BinOp, ast.UnaryOp)) for index in indices)
            or not _names_in(indices) & counters
            for use, base, indices in places
            if isinstance(use, ast.Load) and ast.unparse(base) in stored
        )

    def _value(self, node: ast.AST) -> Any:
        """`None` if it is unknown."""
        if isinstance(node, ast.Name):
            return self._names.get(node.id)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            table = self._value(node.value)
            return dict.get(table, node.slice.value) if isinstance(table, dict) else None
        if not isinstance(node, ast.Attribute) or (holder := self._value(node.value)) is None:
            return None
        if _shape(holder) and node.attr in ("data", "T", "iloc", "loc", "iat", "at", "values"):
            return holder
        is_module = isinstance(holder, nn.Module)
        members = {**holder._parameters, **holder._buffers} if is_module else {}
        return inspect.getattr_static(holder, node.attr, members.get(node.attr))


def _indexing(node: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """`a` and `[i, j]` for both `a[i, j]` and `a[i][j]`. A text is a key, and a part of `a`."""
    if not isinstance(node, ast.Subscript) or isinstance(getattr(node.slice, "value", 0), str):
        return node, []
    base, indices = _indexing(node.value)
    return base, [
        *indices,
        *(node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]),
    ]


def _is_indexed_further(node: ast.Subscript) -> bool:
    return isinstance(parent(node), ast.Subscript) and parent(node).value is node


def _names_in(nodes: list[ast.expr]) -> set[str]:
    return {name.id for node in nodes for name in inside(node, ast.Name)}


def _taken(shape: tuple[int, ...], indices: list[ast.expr]) -> int:
    """A slice with bounds counts as one element, since its length is not known."""
    texts = list(map(ast.unparse, indices))
    gap = texts.index("...") if "..." in texts else len(texts)
    texts[gap : gap + 1] = [":"] * (len(shape) - len(texts) + ("..." in texts))
    return math.prod(size for size, text in zip(shape, texts) if text == ":")


def _shape(value: Any) -> tuple[int, ...] | None:
    """Of a tensor, an array, a data frame or a list of numbers."""
    if isinstance(value, torch.Tensor):
        return None if value.is_nested else tuple(value.shape)
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        shape = getattr(value, "shape", None)
        return shape if isinstance(shape, tuple) else None
    if type(value) is list and value:
        if isinstance(value[0], numbers.Number):
            return (len(value),)
        inner = _shape(value[0]) if type(value[0]) is list else None
        return None if inner is None else (len(value), *inner)
    return None


def _is_data(item: Any) -> bool:
    """A layer, a weight or an environment is none."""
    if isinstance(item, (tuple, list)):
        return all(map(_is_data, item[:4]))
    is_number = item is None or isinstance(item, numbers.Number)
    return is_number or (_shape(item) is not None and not isinstance(item, nn.Parameter))


def _holds_objects(value: Any) -> bool:
    """Whether it is a list of tensors or of layers, and not of numbers."""
    if isinstance(value, (tuple, list)):
        return any(map(_is_object, value[:1]))
    return isinstance(value, (nn.ModuleList, nn.ParameterList, nn.Sequential))


def _is_object(item: Any) -> bool:
    is_nested = isinstance(item, (tuple, list))
    return (
        _holds_objects(item)
        if is_nested
        else not (isinstance(item, numbers.Number) or _shape(item) == ())
    )


def _is_real(value: Any) -> bool:
    """Whether it can hold a computed state, as a counter or a flag cannot."""
    if isinstance(value, (tuple, list)):
        return any(map(_is_real, value[:4]))
    return isinstance(value, float) or _shape(value) is not None


def _is_summed(node: ast.expr) -> bool:
    """As `total` is in `total += x` and in `total = total + x`."""
    holder = parent(node)
    if isinstance(holder, ast.AugAssign):
        return holder.target is node and isinstance(holder.op, (ast.Add, ast.Sub))
    while isinstance(holder, ast.BinOp) and isinstance(holder.op, (ast.Add, ast.Sub)):
        holder = parent(holder)
    targets = holder.targets if isinstance(holder, ast.Assign) and holder.value is not node else []
    return ast.unparse(node) in map(ast.unparse, targets)


def _in_running_order(node: ast.AST) -> Iterator[ast.AST]:
    """An assignment computes its value before it stores it."""
    yield node
    children = list(ast.iter_child_nodes(node))
    is_assignment = isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr))
    for child in children[::-1] if is_assignment else children:
        yield from _in_running_order(child)
