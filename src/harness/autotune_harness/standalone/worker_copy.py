"""Tells which of a data set's state reaches a worker that is spawned and not forked.

Such a worker, also one from Python's `forkserver`, receives the data set by pickling. It gets
globals, class attributes and closures by importing their modules, and so misses what the script
has done to them since.
"""

from __future__ import annotations

import logging
import math
import multiprocessing
import re
import zlib
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import torch

from .code_names import is_users_class
from .digests import SAMPLED_ELEMENTS, array_digest, is_array, is_scalar, sampled_items
from .members import Members
from .state import UNREADABLE, Piece, Snapshot, StateReader
from .walk import CONTAINERS, Walk, items_of, keys_of, own_fields

# Pickling passes these on by their name alone.
_IMPORTED = (type, FunctionType, ModuleType, logging.Logger)
_PICKLED_ROOTS = ("dataset", "collate_fn", "worker_init_fn", "num_workers")
_OWN_PICKLING = {"__getstate__", "__reduce__", "__reduce_ex__"}
_MOST_PARTS = 2 * SAMPLED_ELEMENTS


def start_method(loader: Any) -> str:
    """Asking in this way leaves the script free to call `set_start_method` later."""
    context = loader.multiprocessing_context or multiprocessing
    return str(context.get_start_method(True) or multiprocessing.get_all_start_methods()[0])


def missed_by_workers(loader: Any, state: Snapshot) -> set[str]:
    """The paths at which even a new worker may miss a change."""
    if start_method(loader) == "fork":
        return set()
    # The sampler stays in the training process.
    return _unpickled_paths({path: state[path] for path in state if not path.startswith("sampler")})


def workers_share(loader: Any, piece: Piece) -> bool:
    """Whether running workers see what the script writes into a piece that they have received."""
    if start_method(loader) == "fork" or not is_array(piece.value):
        return piece.is_shared
    # Pickling moves a tensor into shared memory, and copies a NumPy array out of it.
    if isinstance(piece.value, torch.Tensor):
        return bool(piece.value.is_cpu)
    return piece.is_shared and not hasattr(piece.value, "base")


def is_cut_from_its_array(loader: Any, value: Any) -> bool:
    """Whether a tensor shares its memory with a NumPy array only until it is pickled. From then
    on, a write to that array reaches neither the tensor nor any worker."""
    is_dense = isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided
    borrows = is_dense and not (value.is_shared() or value.untyped_storage().resizable())
    return borrows and start_method(loader) != "fork"


def unpickled_contents(roots: dict[str, Any]) -> dict[str, int]:
    """By path, a checksum of each value that a spawned worker makes for itself. Unlike the digests
    of a snapshot, these can be compared between processes."""
    reader = StateReader()
    reader.members.may_call_models = True
    state = reader.read(roots)
    return {
        path: _checksum(piece.value, reader.members)
        for path, piece in state.items()
        if not _is_pickled(path, _holder_of(path, state), state)
    }


def _unpickled_paths(state: Snapshot) -> set[str]:
    holders = {path: _holder_of(path, state) for path in state}
    found = {path for path in state if not _is_pickled(path, holders[path], state)}
    count = 0
    # An object that the data set holds may be a global too, and is then two objects in a worker.
    while count != len(found):
        count = len(found)
        objects = {id(state[path].value) for path in found if not is_scalar(state[path].value)}
        for path, piece in state.items():
            if holders[path] in found or id(piece.value) in objects:
                found.add(path)
    return found


def _holder_of(path: str, state: Snapshot) -> str:
    """`dataset.rows` for `dataset.rows[3]`, and no text for a global."""
    prefixes = [path[: step.start()] for step in re.finditer(r"[.\[]", path)]
    return next((each for each in reversed(prefixes) if each in state), "")


def _is_pickled(path: str, holder_path: str, state: Snapshot) -> bool:
    """Whether pickling the holder passes this piece on by value."""
    if issubclass(type(state[path].value), _IMPORTED):
        return False
    if not holder_path:
        return path in _PICKLED_ROOTS
    holder, name = state[holder_path].value, path[len(holder_path) + 1 :]
    classes = [vars(base) for base in type(holder).__mro__ if is_users_class(base)]
    if issubclass(type(holder), _IMPORTED) or any(each.keys() & _OWN_PICKLING for each in classes):
        return False
    of_class = any(
        name in each and type(each[name]) is not MemberDescriptorType for each in classes
    )
    return name in own_fields(holder) or not of_class


def _checksum(root: Any, members: Members) -> int:
    """Covers an object and those inside it, the nearest first. A long container is sampled."""
    walk, room, content = Walk([root], ()), _MOST_PARTS, []
    for value in walk:
        kind = type(value)
        try:
            if is_scalar(value):
                content.append(value)
            elif issubclass(kind, _IMPORTED):
                # The main script has another module name in a worker.
                content.append(value.__qualname__ if callable(value) else kind.__qualname__)
            elif is_array(value) and not getattr(getattr(value, "dtype", None), "hasobject", False):
                content.append(getattr(value, "filename", None) or array_digest(value, math.inf))
            # Two processes need not agree on which equal tuples are one object.
            elif room > 0 and (kind in (tuple, frozenset) or walk.is_new(value)):
                parts = _parts(value, members)
                content.append((kind.__qualname__, len(parts)))
                walk.follow(sampled_items(parts, 0, len(parts) // SAMPLED_ELEMENTS + 1))
                room -= min(len(parts), SAMPLED_ELEMENTS)
        except UNREADABLE:
            content.append(kind.__qualname__)
    return zlib.crc32(ascii(content).encode())


def _parts(value: Any, members: Members) -> list[Any]:
    if is_array(value):
        return list(value.flat)
    if issubclass(type(value), (set, frozenset)):
        # Each process has its own order for a set of texts.
        return sorted(map(repr, filter(is_scalar, items_of(value))))
    if issubclass(type(value), CONTAINERS):
        return [*keys_of(value), *items_of(value)]
    # A library fills private attributes as it is used.
    shows_all = is_users_class(type(value)) or isinstance(value, torch.nn.Module)
    named = sorted(members.of(value), key=lambda member: member[0])
    return [part for name, child in named if shows_all or name[0] != "_" for part in (name, child)]
