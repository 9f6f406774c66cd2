"""Takes comparable snapshots of all that decides what a data set returns: its attributes, the
objects in them, and the globals and closures of its functions."""

from __future__ import annotations

import itertools
import logging
import math
import re
from types import FunctionType, ModuleType
from typing import Any

from torch.utils.data import DataLoader

from .code_names import is_installed, is_users_class
from .digests import (
    Checksum,
    array_digest,
    in_shared_memory,
    is_array,
    is_scalar,
    sampled_digest,
    scalar_digest,
)
from .generators import generator_digest, global_generators
from .members import WHOLE_ATTRIBUTE_BYTES, Members
from .walk import CONTAINERS, Walk, is_a, items_of, keys_of

# The nearest objects come first, so these limits apply only to what lies deep in a large data set.
_MOST_PIECES = 4000
_ITEMS_FOLLOWED = 32
_WHOLE_ITEM_BYTES = 64 << 10
# The errors from reading, say, a tensor on the meta device or a list that contains itself.
UNREADABLE = (RuntimeError, TypeError, ValueError, AttributeError, LookupError, BufferError)


class Piece:
    """One object of the state. The digest leaves out the objects in it that are pieces too."""

    def __init__(self, value: Any, digest: Any, is_generator: bool = False) -> None:
        self.value, self.digest, self.is_generator = value, digest, is_generator
        # The object is in shared memory or belongs to the sampler, so a change reaches the batches
        # that workers have yet to load.
        self.is_shared = False


# The pieces by path, such as `dataset.transform.size`.
Snapshot = dict[str, Piece]


def digests_of(state: Snapshot) -> dict[str, Any]:
    """Unlike a snapshot, these keep none of the script's objects alive."""
    return {path: piece.digest for path, piece in state.items()}


def changed_paths(before: dict[str, Any], after: Snapshot) -> list[str]:
    """The nearest paths come first. Adding or removing an attribute changes its holder."""
    return [path for path in after if path in before and before[path] != after[path].digest]


def general_path(path: str) -> str:
    """The path without its indices, which is the same for all items of a list."""
    return re.sub(r"\[\d+\]", "[]", path)


class StateReader:
    """Keep one reader for each data set, since it remembers the code that it has read."""

    def __init__(self) -> None:
        self.members = Members()

    def snapshot(self, loader: Any) -> Snapshot:
        """Reads the data set, the `collate_fn` and a sampler of the user's own."""
        roots = {"dataset": loader.dataset, "collate_fn": loader.collate_fn}
        for sampler in (getattr(loader, name, None) for name in ("sampler", "batch_sampler")):
            if is_users_class(type(sampler)):
                roots.setdefault("sampler", sampler)
        state = self.read(roots)
        for path, piece in state.items():
            # The sampler runs in the training process, ahead of the workers.
            piece.is_shared |= path.startswith("sampler")
        return state

    def read(self, roots: dict[str, Any], whole: bool = False) -> Snapshot:
        """Large arrays and containers are sampled, which takes some milliseconds at any size.
        With `whole`, every element counts."""
        self.members.forget_users_classes()
        while True:
            # An object that is met late can have code that names an attribute of an earlier one.
            count = len(self.members.names.all)
            state = _SnapshotWalk(roots, self.members, whole).run()
            if len(self.members.names.all) == count:
                return state


class _SnapshotWalk:
    """One walk from `roots`, which makes a `Piece` of each object."""

    def __init__(self, roots: dict[str, Any], members: Members, whole: bool) -> None:
        self._members, self._whole = members, whole
        self._walk = Walk(roots.items(), global_generators().items())
        self._globals: set[tuple[int, str]] = set()
        # The objects without a path that have been described. Holding them keeps their ids apart.
        self._described: dict[int, Any] = {}

    def run(self) -> Snapshot:
        state: Snapshot = {}
        for path, value in self._walk:
            if len(state) >= _MOST_PIECES and not self._whole:
                break
            while path in state:
                # Two modules each have a global of this name.
                path += "'"
            try:
                state[path] = self._piece(path, value, is_deep=len(state) >= _MOST_PIECES)
            except UNREADABLE:
                # What cannot be compared whole counts as changed.
                state[path] = Piece(value, object() if self._whole else id(value))
        return state

    def _piece(self, path: str, value: Any, is_deep: bool) -> Piece:
        kind = type(value)
        if is_scalar(value):
            return Piece(value, scalar_digest(value))
        if _is_opaque(value):
            return Piece(value, id(value))
        if not self._walk.is_new(value, path):
            return Piece(value, self._walk.paths[id(value)])
        if is_array(value):
            return self._array(path, value)
        if (digest := generator_digest(value)) is not None:
            return Piece(value, digest, is_generator=True)
        if is_deep and kind is not FunctionType:
            return Piece(value, Checksum(value, self._describe).digest)
        children = list(self._members.of(value))
        self._walk.follow((f"{path}.{name}", child) for name, child in children)
        if kind is FunctionType:
            self._follow_globals(value)
            return Piece(value, value.__code__)
        if issubclass(kind, CONTAINERS):
            return Piece(value, self._follow_items(path, value))
        # A library adds private attributes as it is used, and a builtin object shows none.
        users = is_users_class(kind)
        names = {name for name, _ in children if users or not name.startswith("_")}
        return Piece(value, (kind, names if children else id(value)))

    def _array(self, path: str, value: Any) -> Piece:
        shared = in_shared_memory(value)
        most_bytes: float = _WHOLE_ITEM_BYTES if path.endswith("]") else WHOLE_ATTRIBUTE_BYTES
        # A file that is mapped into memory may be of any size.
        if self._whole and not (shared and getattr(value, "filename", None)):
            most_bytes = math.inf
        piece = Piece(value, array_digest(value, most_bytes))
        if self._whole and getattr(getattr(value, "dtype", None), "hasobject", False):
            piece.digest = Checksum(value.tolist(), self._describe).digest
        piece.is_shared = shared
        return piece

    def _follow_globals(self, function: FunctionType) -> None:
        for name, value in self._members.globals_of(function):
            if (key := (id(function.__globals__), name)) not in self._globals:
                self._globals.add(key)
                self._walk.follow([(name, value)])

    def _follow_items(self, path: str, container: Any) -> Any:
        """Follows a container's first items, and gives the digest of the rest."""
        items, keys = items_of(container), keys_of(container)
        followed = 0 if isinstance(container, (set, frozenset)) else _ITEMS_FOLLOWED
        labels = (repr(key) if is_scalar(key) else id(key) for key in keys)
        first = zip(labels if keys else itertools.count(), itertools.islice(items, followed))
        self._walk.follow((f"{path}[{label}]", item) for label, item in first)
        if not self._whole:
            return len(items), sampled_digest(keys, 0), sampled_digest(items, followed)
        rest = list(keys), list(itertools.islice(items, followed, None))
        return len(items), Checksum(rest, self._describe).digest if any(rest) else None

    def _describe(self, value: Any) -> Any:
        """Stands for an object that gets no piece of its own, such as one of a million records."""
        kind = type(value)
        if is_scalar(value):
            return scalar_digest(value)
        if is_array(value):
            return array_digest(value, math.inf)
        if id(value) in self._walk.paths or id(value) in self._described or _is_opaque(value):
            return id(value)
        self._described[id(value)] = value
        parts: list[Any] = list(self._members.of(value))
        if kind is FunctionType:
            self._follow_globals(value)
            parts.append(id(value.__code__))
        elif issubclass(kind, CONTAINERS):
            parts += [list(items_of(value)), list(keys_of(value))]
        return id(kind), generator_digest(value), parts or id(value)


def _is_opaque(value: Any) -> bool:
    """Whether an object counts only by its identity, and not by what it holds."""
    if is_a(value, ModuleType):
        return is_installed(vars(value).get("__file__"))
    return is_a(value, (logging.Logger, logging.LoggerAdapter, DataLoader))
