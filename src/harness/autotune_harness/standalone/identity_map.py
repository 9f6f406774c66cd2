"""Notes on the script's objects that do not keep those objects alive."""

from __future__ import annotations

import weakref
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class IdentityMap(Generic[Value]):
    """Unlike a `WeakKeyDictionary` it never calls a key's `__hash__` or `__eq__`, which a script
    may have removed or redefined, as a dataclass does. Keys stay in the order of insertion."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def __setitem__(self, key: Any, value: Value) -> None:
        entries, number = self._entries, id(key)
        entries[number] = weakref.ref(key, lambda _: entries.pop(number, None)), value

    def __contains__(self, key: Any) -> bool:
        return id(key) in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Any) -> Value | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def pop(self, key: Any) -> Value | None:
        entry = self._entries.pop(id(key), None)
        return None if entry is None else entry[1]

    def items(self) -> list[tuple[Any, Value]]:
        entries = list(self._entries.values())
        return [(key, value) for reference, value in entries if (key := reference()) is not None]

    def objects(self) -> list[Any]:
        return [key for key, _ in self.items()]
