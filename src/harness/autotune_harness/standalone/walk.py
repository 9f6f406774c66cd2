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
    """Gives the waiting members, the nearest first, while the caller adds more with `follow`."""

    def __init__(self, roots: Iterable[Member], already_met: Iterable[Member]) -> None:
        self._waiting = deque(roots)
        # By id, the objects that were met. Holding them keeps an id from being used twice.
        self.met = {id(value): (path, value) for path, value in already_met}

    def __iter__(self) -> Iterator[Member]:
        while self._waiting:
            yield self._waiting.popleft()

    def meet(self, path: str, value: Any) -> str | None:
        """Notes an object. If it was met before, gives the path at which that happened."""
        if id(value) in self.met:
            return self.met[id(value)][0]
        self.met[id(value)] = path, value
        return None

    def follow(self, members: Iterable[Member]) -> None:
        self._waiting.extend(members)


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
    return next(each for each in CONTAINERS if is_a(container, each))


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
