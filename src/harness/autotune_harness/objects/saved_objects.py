"""Remembers what containers, attributes and random generators hold, and puts that back."""

from __future__ import annotations

import functools
import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from types import CellType, ModuleType
from typing import Any

from ..base import callsites
from ..standalone.generators import SavedGenerators, is_generator
from ..standalone.walk import is_a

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
            write = functools.partial(setattr, found, "cell_contents")
            return _state(lambda: found.cell_contents, write, operator.is_)
        if type(found) is _CACHED_FUNCTION:
            return _state(lambda: found.cache_info().currsize, lambda _: found.cache_clear())
        numpy = sys.modules.get("numpy")
        if numpy is not None and type(found) is numpy.ndarray:
            plain = found.flags.writeable and found.flags.owndata and not found.dtype.hasobject
            if plain and found.nbytes <= min(SMALL_BYTES, _MOST_ARRAY_BYTES - self._array_bytes):
                self._array_bytes += found.nbytes
                self.bytes += found.nbytes
                return _state(found.copy, functools.partial(numpy.copyto, found), numpy.array_equal)
        elif is_generator(found):
            saved = SavedGenerators([found])
            return lambda: [saved.restore] if saved.were_used() else []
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
    """Whether an added entry is an import, the harness's own, or a global of compiled code."""
    is_compilers = "__builtins__" in holder and type(key) is str and key.startswith("_")
    return (
        is_compilers or is_a(value, ModuleType) or callsites.is_in_harness(type(value).__module__)
    )
