"""Walks through the user's objects. Attributes and items are read directly, so none of the script's
code runs. Each caller has its own filter for the members to follow."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import MethodType
from typing import Any

CONTAINERS = (dict, list, tuple, set, frozenset, deque)

# An object, after the name or path that leads to it.
Member = tuple[str, Any]


class Walk:
    """Gives the roots and then what the caller adds with `follow`, so the nearest come first."""

    def __init__(self, roots: Iterable[Any], left_out: Iterable[Member]) -> None:
        self._waiting = deque(roots)
        self.follow = self._waiting.extend
        # The path at which each object was first met, by its id.
        self.paths = {id(value): path for path, value in left_out}
        # Holding the objects keeps an id from being used twice.
        self._met: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        while self._waiting:
            yield self._waiting.popleft()

    def is_new(self, value: Any, path: str = "") -> bool:
        """Notes an object, and says whether the walk meets it for the first time."""
        if id(value) in self.paths:
            return False
        self.paths[id(value)] = path
        self._met.append(value)
        return True


def is_a(value: Any, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, this runs none of a proxy's or a lazy module's code."""
    return issubclass(type(value), kinds)


def own_fields(value: Any) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return fields


def bound_members(value: Any) -> list[Member]:
    """What a method or a `functools.partial` holds. Any other object gives nothing."""
    if type(value) is MethodType:
        return [("self", value.__self__), ("__func__", value.__func__)]
    if type(value) is functools.partial:
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    return []


def container_kind(container: Any) -> Any:
    """The built-in class, whose methods are called in place of those of the script's subclass."""
    kind = type(container)
    if kind in CONTAINERS:
        return kind
    return next(each for each in CONTAINERS if issubclass(kind, each))


def length_of(container: Any) -> int:
    return int(container_kind(container).__len__(container))


def keys_of(container: Any) -> Collection[Any]:
    return dict.keys(container) if is_a(container, dict) else ()


def items_of(container: Any) -> Collection[Any]:
    """A dictionary's values, or the items of any other container."""
    if (kind := container_kind(container)) is dict:
        return dict.values(container)
    items: Collection[Any] = container if type(container) is kind else [*kind.__iter__(container)]
    return items
