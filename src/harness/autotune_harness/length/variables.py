"""Gives the values of expressions in a running function, without side effects.

Of the script's own code, only properties and `__len__` may run.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

from ..base import callsites
from ..loop.loaders import length
from ..patch.source import LOOPS, inside, last_name

_HARMLESS_CALLS = re.compile(
    r"len|int|float|min|max|round|getattr|range|(math\.)?(ceil|floor)|(tqdm\.)?trange"
    r"|(os\.)?getenv"
)


class Variables:
    def __init__(self, frame: FrameType) -> None:
        self._names = {**frame.f_globals, **callsites.variables_of(frame)}

    def value(self, node: ast.expr, unknown: Any = None) -> Any:
        if all(map(self._is_harmless, ast.walk(node))):
            with contextlib.suppress(Exception):
                return eval(ast.unparse(node), self._names)
        return unknown

    def _is_harmless(self, node: ast.AST) -> bool:
        """Indexing a data set loads a sample, and `max` or a comprehension uses an iterator up."""
        if isinstance(node, ast.Subscript):
            return isinstance(self.value(node.value), (Mapping, Sequence))
        if isinstance(node, ast.Call) and self._is_harmless_function(node.func):
            return not any(isinstance(self.value(each), Iterator) for each in node.args)
        return not isinstance(node, (ast.Call, ast.comprehension))

    def _is_harmless_function(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Attribute) and function.attr == "get":
            return isinstance(self.value(function.value), Mapping)
        return bool(_HARMLESS_CALLS.fullmatch(ast.unparse(function)))

    def number(self, node: ast.expr) -> float:
        """NaN for anything but a plain number."""
        value = self.value(node)
        return float(value) if type(value) in (int, float) else math.nan

    def range_in(self, node: ast.expr) -> range | None:
        """The range that an expression holds, which may be inside a progress bar."""
        values = map(self.value, inside(node, ast.expr))
        unwrapped = (inspect.getattr_static(each, "iterable", each) for each in values)
        return next((each for each in unwrapped if isinstance(each, range)), None)

    def items(self, node: ast.expr) -> float:
        """The number of items that iterating over `node` gives, or 0 if that is unknown."""
        if not isinstance(node, ast.Call) or last_name(node) in ("range", "trange"):
            # Some progress bars have no length but their `total`.
            value = self.value(node)
            total = inspect.getattr_static(value, "total", 0)
            return length(value) or (total if isinstance(total, int) else 0)
        function, counts = self.value(node.func), [self.items(each) for each in node.args]
        if function in (itertools.count, itertools.cycle):
            return math.inf
        if function is zip:
            return min(counts)
        if function is itertools.islice and len(counts) == 2:
            return min(counts[0], self.value(node.args[1], 0) or counts[0])
        return counts[0] if counts and _keeps_length(function) else 0


def _keeps_length(function: Any) -> bool:
    """Whether it goes once through its first argument, as a progress bar does."""
    if not inspect.isgeneratorfunction(function):
        return function is enumerate or hasattr(function, "__len__")
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    iterated = [last_name(getattr(each, "iter", each)) for each in nodes if isinstance(each, LOOPS)]
    leaves = any(isinstance(each, (ast.Break, ast.Return)) for each in nodes)
    return iterated == list(inspect.signature(function).parameters)[:1] and not leaves
