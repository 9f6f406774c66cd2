"""Remembers what containers, attributes and random generators hold, and puts that back."""

from __future__ import annotations

import functools
import operator
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from types import CellType, ModuleType
from typing import Any

import torch

from ..base import callsites
from ..loop.reachable import is_a

Undo = Callable[[], object]
# Gives what would undo the changes to one object since it was saved.
Changes = Callable[[], Iterable[Undo]]

_MOST_ITEMS = 2_000_000
# A larger array is data. A small one may hold counts, or the flags of a cache.
SMALL_BYTES = 1 << 20
_MOST_ARRAY_BYTES = 64 << 20
_CACHED_FUNCTION = type(functools.cache(int))
_ABSENT = object()


class SavedObjects:
    """The copies are shallow, so each object that matters has to be among `found`."""

    def __init__(self, found: Iterable[Any]) -> None:
        # The memory that the copies take.
        self.bytes = self._array_bytes = 0
        self._saved = [saved for each in found if (saved := self._save(each))]

    def changes(self) -> list[Undo]:
        return [undo for saved in self._saved for undo in saved()]

    def restore(self) -> None:
        for undo in self.changes():
            undo()

    def _save(self, found: Any) -> Changes | None:
        if is_a(found, dict) and dict.__len__(found) <= _MOST_ITEMS:
            return functools.partial(_dict_changes, found, self._counted(dict(dict.items(found))))
        for kind in (list, deque, set):
            if is_a(found, kind) and kind.__len__(found) <= _MOST_ITEMS:
                items = self._counted(list(kind.__iter__(found)))
                return functools.partial(_item_changes, kind, found, items)
        if type(found) is CellType and found != CellType():
            return _state(lambda: found.cell_contents, _setter(found), operator.is_)
        if type(found) is _CACHED_FUNCTION:
            return _state(lambda: found.cache_info().currsize, lambda _: found.cache_clear())
        if type(found) is random.Random:
            return _state(found.getstate, found.setstate)
        if type(found) is torch.Generator:
            return _state(found.get_state, found.set_state, torch.equal)
        return self._save_numpy(found) if type(found).__module__[:5] == "numpy" else None

    def _save_numpy(self, found: Any) -> Changes | None:
        numpy = sys.modules["numpy"]
        if type(found) is numpy.ndarray:
            plain = found.flags.writeable and found.flags.owndata and not found.dtype.hasobject
            if plain and found.nbytes <= min(SMALL_BYTES, _MOST_ARRAY_BYTES - self._array_bytes):
                self._array_bytes += found.nbytes
                self.bytes += found.nbytes
                write = functools.partial(numpy.copyto, found)
                return _state(found.copy, write, numpy.array_equal)
        elif type(found).__name__ == "RandomState":
            return _state(found.get_state, found.set_state, _same_text)
        elif type(found).__name__ == "Generator":
            bits = found.bit_generator
            return _state(lambda: bits.state, functools.partial(setattr, bits, "state"), _same_text)
        return None

    def _counted(self, copy: Any) -> Any:
        self.bytes += sys.getsizeof(copy)
        return copy


def _state(
    read: Callable[[], Any],
    write: Callable[[Any], object],
    equal: Callable[[Any, Any], object] = operator.eq,
) -> Changes:
    saved = read()
    return lambda: [] if equal(read(), saved) else [functools.partial(write, saved)]


def _setter(cell: CellType) -> Callable[[Any], None]:
    return functools.partial(setattr, cell, "cell_contents")


def _same_text(one: Any, other: Any) -> bool:
    """For states with arrays inside, which `==` cannot compare."""
    return repr(one) == repr(other)


def _are_same(now: Iterable[Any], saved: Iterable[Any]) -> bool:
    return all(map(operator.is_, now, saved))


def _item_changes(kind: Any, found: Any, saved: list[Any]) -> list[Undo]:
    if kind.__len__(found) == len(saved) and _are_same(kind.__iter__(found), saved):
        return []
    refill = kind.update if kind is set else kind.extend
    return [functools.partial(kind.clear, found), functools.partial(refill, found, saved)]


def _dict_changes(found: Any, saved: dict[Any, Any]) -> list[Undo]:
    now = dict(dict.items(found))
    if len(now) == len(saved) and _are_same(now.values(), saved.values()) and _are_same(now, saved):
        return []
    kind: Any = OrderedDict if is_a(found, OrderedDict) else dict
    added = [key for key in now if key not in saved and not _stays(key, now[key], now)]
    changed = [key for key in saved if now.get(key, _ABSENT) is not saved[key]]
    return [
        *(functools.partial(kind.pop, found, key, None) for key in added),
        *(functools.partial(kind.__setitem__, found, key, saved[key]) for key in changed),
    ]


def _stays(key: Any, value: Any, holder: dict[Any, Any]) -> bool:
    """Imports, the harness's own attributes, and the globals that compiled code runs from."""
    is_compilers = "__builtins__" in holder and type(key) is str and key.startswith("_")
    return (
        is_compilers or is_a(value, ModuleType) or callsites.is_in_harness(type(value).__module__)
    )
