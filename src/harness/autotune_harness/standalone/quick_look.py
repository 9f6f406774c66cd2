"""Tells whether the script has changed a data set's state, quickly enough for every step."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch

from .code_names import is_users_class
from .digests import array_digest, is_array, is_scalar, scalar_digest, size_bytes, tensor_version
from .state import UNREADABLE, Snapshot, StateReader
from .walk import CONTAINERS, items_of, keys_of, length_of, own_fields

_QUICK_ITEMS, _QUICK_BYTES = 256, 4096

# Gives values that stay the same objects, or equal scalars, unless there is a change.
Getter = Callable[[], list[Any]]


def is_small(value: Any) -> bool:
    """Whether a `QuickLook` sees every element of an array or a container."""
    if is_array(value):
        return size_bytes(value) <= _QUICK_BYTES
    return issubclass(type(value), CONTAINERS) and len(items_of(value)) <= _QUICK_ITEMS


class QuickLook:
    """Sees an assignment to any attribute, global or closure of a snapshot, any change to a small
    array or container, a container that grows, and a tensor that torch changes in place."""

    def __init__(self, reader: StateReader, state: Snapshot) -> None:
        self._members = reader.members
        self._watched: list[tuple[Getter, list[Any]]] = []
        seen = set()
        for piece in state.values():
            if not is_scalar(piece.value) and id(piece.value) not in seen:
                seen.add(id(piece.value))
                # A closure's variable, for example, may have no value yet.
                with contextlib.suppress(*UNREADABLE):
                    for get in self._getters(piece.value, piece.is_shared):
                        self._watched.append((get, get()))

    def differs(self) -> bool:
        for get, before in self._watched:
            now = get()
            if len(now) != len(before):
                return True
            if not all(map(operator.is_, now, before)) and not all(map(_is_alike, now, before)):
                return True
        return False

    def _getters(self, value: Any, is_shared: bool) -> Iterator[Getter]:
        if is_array(value):
            if isinstance(value, torch.Tensor):
                yield lambda: [tensor_version(value)]
            # Workers may write to shared memory themselves.
            if is_small(value) and not is_shared:
                yield lambda: [hash(array_digest(value, _QUICK_BYTES))]
            return
        if issubclass(type(value), CONTAINERS):
            yield functools.partial(_items if is_small(value) else _length, value)
        names = {name for name, _ in self._members.of(value)}
        if type(value) is FunctionType:
            used = self._members.names.globals.get(value.__code__, ())
            yield from _getter_of(value.__globals__, set(used))
            if cells := value.__closure__:
                yield lambda: [cell.cell_contents for cell in cells]
            return
        kind = value if issubclass(type(value), type) else type(value)
        if is_users_class(kind):
            # The script may add an attribute that the code asks for with `getattr`.
            names |= self._members.names.all & self._members.names.lines.keys()
        yield from _getter_of(own_fields(value), names)
        for base in filter(is_users_class, kind.__mro__):
            yield from _getter_of(vars(base), names & vars(base).keys())
            if slots := names.intersection(vars(base).get("__slots__", ())):
                yield functools.partial(_attributes, value, slots)


def _getter_of(mapping: Any, names: set[str]) -> Iterator[Getter]:
    if names:
        yield lambda: list(map(mapping.get, names))


def _attributes(value: Any, names: set[str]) -> list[Any]:
    return [getattr(value, name, None) for name in names]


def _items(container: Any) -> list[Any]:
    return [*keys_of(container), *items_of(container)]


def _length(container: Any) -> list[Any]:
    return [length_of(container)]


def _is_alike(one: Any, other: Any) -> bool:
    are_scalars = is_scalar(one) and is_scalar(other)
    return one is other or (are_scalars and scalar_digest(one) == scalar_digest(other))
