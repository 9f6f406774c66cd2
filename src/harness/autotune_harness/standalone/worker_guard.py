"""Keeps DataLoader workers from serving an outdated copy of the data set.

Each worker copies the data set when it starts. The guard restarts persistent workers before an
epoch if the script has changed anything that they read, so a late `dataset.mosaic = False` works.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
import socket
import sys
import weakref
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader, _DatasetKind, _utils, dataloader

from .digests import array_digest
from .identity_map import IdentityMap
from .quick_look import QuickLook
from .state import Snapshot, StateReader, changed_paths, digests_of
from .worker_copy import missed_by_workers, start_method, unpickled_contents, workers_share

# A data set that takes longer than this to compare gets new workers in every epoch.
_LONGEST_COMPARISON_S = 1.0
# Within an epoch, the time between two snapshots is at least this, and this multiple of their cost.
_SNAPSHOT_EVERY_S, _PERIOD_OVER_COST = 0.05, 200
# The loader's attribute, and the argument of `sys.getrefcount`.
_REFERENCES_TO_AN_IDLE_ITERATOR = 2
_NO_WORKERS = {"num_workers": 0, "persistent_workers": False, "prefetch_factor": None, "timeout": 0}


def guard_workers(between_steps: bool = False) -> None:
    """Guards every DataLoader of this process.

    `between_steps` is for a script that was written for `num_workers=0`. After a change in the
    middle of an epoch, the rest of that epoch is then loaded without the workers.
    """

    def wrap(holder: Any, name: str, around: Callable[..., Any]) -> None:
        own = vars(holder).get(name)

        @functools.wraps(getattr(holder, name))
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Other code may still replace a method that is inherited.
            return around(own or getattr(holder.__base__, name), *args, **kwargs)

        vars(wrapper)["guards_workers"] = True
        setattr(holder, name, wrapper)

    def restarts(loader: Any) -> bool:
        return not isinstance(loader.persistent_workers, _Unguarded)

    # A notebook's cell may run again.
    if not hasattr(DataLoader.__iter__, "guards_workers"):
        WorkerGuard(restarts, lambda loader: between_steps and restarts(loader)).install(wrap)


def unguarded(persistent_workers: Any) -> Any:
    """Marks a value of `persistent_workers`, so that `guard_workers` leaves its loader alone."""
    return persistent_workers and _Unguarded(True)


class _Unguarded(int):
    """A framework that rebuilds a loader passes this value on."""


class WorkerGuard:
    """`restarts` picks the loaders that must act as if their workers were not persistent, and
    `follows_steps` those that must act as if they had no workers. `is_checked` says that the
    generators and files which a data set has at its first epoch are known to be safe in workers."""

    def __init__(
        self,
        restarts: Callable[[Any], bool],
        follows_steps: Callable[[Any], bool],
        is_checked: bool = True,
    ) -> None:
        self._restarts, self._follows_steps, self._is_checked = restarts, follows_steps, is_checked
        self._copies: IdentityMap[_Copies] = IdentityMap()
        # The checksums of globals at first. A later stage's data set may read the same ones.
        self._globals: dict[str, int] = {}
        self._said: set[str] = set()

    def install(self, wrap: Callable[[Any, str, Callable[..., Any]], None]) -> None:
        """`wrap(holder, name, around)` must make that method call `around(original, ...)`."""
        wrap(DataLoader, "__iter__", self._iterate)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_reset", self._begin_epoch)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_next_index", _note_indices)
        wrap(dataloader._BaseDataLoaderIter, "__next__", self._next_batch)

    def _iterate(self, original: Callable[..., Any], loader: Any) -> Any:
        if loader.num_workers > 0 and self._follows_steps(loader):
            copies = self._copies_of(loader)
            if path := copies.newly_inherited(loader):
                self._drop_workers(loader, f"workers would share or repeat `{path}`")
            elif path := copies.newly_missed(loader, self._globals):
                self._drop_workers(loader, f"spawned workers would miss the change to `{path}`")
        if loader.num_workers > 0 and loader.persistent_workers and self._restarts(loader):
            self._renew_workers(loader)
        return original(loader)

    def _renew_workers(self, loader: Any) -> None:
        change = self._copies_of(loader).change_since_last_epoch(loader)
        if loader._iterator is None:
            return
        if loader._iterator._shutdown or _is_in_use(loader):
            # torch would rewind the epoch that is running. That epoch keeps its workers instead.
            loader._iterator = None
        elif change:
            self._say(f"{change}, so the persistent workers are restarted", once="restart")
            loader._iterator._shutdown_workers()
            loader._iterator = None
        else:
            # New workers would draw their seed here, which decides the random numbers that follow.
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)

    def _begin_epoch(
        self, original: Callable[..., Any], iterator: Any, loader: Any, *args: Any, **kwargs: Any
    ) -> None:
        # The indices are matched with the batches by their order.
        if self._follows_steps(loader) and getattr(loader, "in_order", True):
            iterator._guarded_epoch = _GuardedEpoch(loader, self._copies_of(loader).reader)
        original(iterator, loader, *args, **kwargs)

    def _next_batch(self, original: Callable[..., Any], iterator: Any) -> Any:
        epoch: _GuardedEpoch | None = vars(iterator).get("_guarded_epoch")
        if epoch is not None and (path := epoch.change(iterator)):
            why = f"`{path}` has changed in the middle of an epoch"
            if iterator._dataset_kind == _DatasetKind.Iterable:
                # Only a worker knows its place in a stream.
                iterator._guarded_epoch = None
                self._drop_workers(epoch.loader(), why)
            else:
                self._say(f"{why}, so the rest of it is loaded without workers", once="steps")
                _load_rest_here(iterator, epoch.indices)
        return original(iterator)

    def _copies_of(self, loader: Any) -> _Copies:
        if (copies := self._copies.get(loader)) is None:
            # A script may build a loader anew for each epoch, around the same data set.
            same = (each for other, each in self._copies.items() if other.dataset is loader.dataset)
            copies = _Copies()
            if earlier := next(same, None):
                copies.inherited, copies.unpickled = earlier.inherited, earlier.unpickled
            elif not self._is_checked:
                copies.inherited = set()
            self._copies[loader] = copies
        return copies

    def _drop_workers(self, loader: Any, why: str) -> None:
        self._say(f"{why}, so the epochs that start from now on use no workers", once="drop")
        if loader is not None:
            # A DataLoader refuses assignments to some of these.
            vars(loader).update(_NO_WORKERS, _iterator=None)

    def _say(self, text: str, once: str) -> None:
        if once not in self._said:
            self._said.add(once)
            with contextlib.suppress(OSError, ValueError):
                print(f"autotune: {text}", file=sys.stderr)


class _Copies:
    """What one loader's workers were given. It keeps none of the script's objects alive."""

    def __init__(self) -> None:
        self.reader = StateReader()
        # The paths of the generators, files and connections that the first workers were given.
        self.inherited: set[str] | None = None
        # The checksums of the state that spawned workers make for themselves, as it was at first.
        self.unpickled: dict[str, int] | None = None
        self._digests: dict[str, Any] = {}
        self._is_too_large = False

    def newly_inherited(self, loader: Any) -> str | None:
        state = self.reader.read({"dataset": loader.dataset, "collate_fn": loader.collate_fn})
        paths = {path for path, each in state.items() if each.is_generator or is_handle(each.value)}
        if self.inherited is None:
            self.inherited = paths
        return min(paths - self.inherited, default=None)

    def newly_missed(self, loader: Any, first_globals: dict[str, int]) -> str | None:
        """What has changed that even a new worker does not get, unless it is forked."""
        if start_method(loader) == "fork":
            return None
        now = unpickled_contents({"dataset": loader.dataset, "collate_fn": loader.collate_fn})
        if self.unpickled is None:
            self.unpickled = {**now, **first_globals}
            names = (path for path in now if not path.startswith(("dataset", "collate_fn")))
            first_globals.update((name, self.unpickled[name]) for name in names)
        return next((path for path in now if now[path] != self.unpickled.get(path)), None)

    def change_since_last_epoch(self, loader: Any) -> str | None:
        if self._is_too_large:
            return "the data set is too large to compare"
        began = perf_counter()
        names = "dataset", "collate_fn", "worker_init_fn", "num_workers"
        state = self.reader.read({name: getattr(loader, name) for name in names}, whole=True)
        missed = missed_by_workers(loader, state)
        for path, piece in state.items():
            if path not in missed and workers_share(loader, piece):
                # Workers see what is written there, but not an array that takes its place.
                piece.digest = id(piece.value)
            elif isinstance(piece.value, torch.nn.Module) and not path.endswith(".self"):
                # The data set may call it, which a snapshot cannot tell.
                piece.digest = piece.digest, _weights_digest(piece.value)
        before, self._digests = self._digests, digests_of(state)
        self._is_too_large = bool(before) and perf_counter() - began > _LONGEST_COMPARISON_S
        return next((f"`{path}` has changed" for path in changed_paths(before, state)), None)


class _GuardedEpoch:
    def __init__(self, loader: Any, reader: StateReader) -> None:
        self.loader, self._reader = weakref.ref(loader), reader
        # The indices of each batch that workers were asked for, and the script has yet to get.
        self.indices: deque[Any] = deque()
        self._roots = {"dataset": loader.dataset, "collate_fn": loader.collate_fn}
        state = self._read()
        self._digests, self._look = digests_of(state), QuickLook(reader, state)

    def change(self, iterator: Any) -> str | None:
        while len(self.indices) > iterator._send_idx - iterator._rcvd_idx:
            self.indices.popleft()
        if not self.indices:
            return None
        differs = self._look.differs()
        if not differs and perf_counter() < self._due:
            return None
        state = self._read()
        # Workers themselves may write to shared memory, and have generators of their own.
        own = (path for path in state if not (state[path].is_shared or state[path].is_generator))
        changed = changed_paths(self._digests, {path: state[path] for path in own})
        return next(iter(changed), "dataset" if differs else None)

    def _read(self) -> Snapshot:
        began = perf_counter()
        state = self._reader.read(self._roots)
        now = perf_counter()
        self._due = now + max(_SNAPSHOT_EVERY_S, _PERIOD_OVER_COST * (now - began))
        return state


def is_handle(value: Any) -> bool:
    """Whether the value is a file or a connection."""
    database: Any = getattr(sys.modules.get("sqlite3"), "Connection", ())
    return issubclass(type(value), (io.IOBase, socket.socket, database))


def _weights_digest(module: torch.nn.Module) -> list[Any]:
    tensors = [*torch.nn.Module.parameters(module), *torch.nn.Module.buffers(module)]
    ready = [each for each in tensors if not torch.nn.parameter.is_lazy(each)]
    return [array_digest(each, math.inf) for each in ready] + [module.training] * bool(tensors)


def _is_in_use(loader: Any) -> bool:
    """Whether the script still holds the loader's iterator, and that has batches left."""
    is_held = sys.getrefcount(loader._iterator) > _REFERENCES_TO_AN_IDLE_ITERATOR
    return is_held and bool(loader._iterator._rcvd_idx < loader._iterator._send_idx)


def _load_rest_here(iterator: Any, asked_for: deque[Any]) -> None:
    """The batches that the workers have already loaded are loaded again."""
    iterator._shutdown_workers()
    collation = iterator._auto_collation, iterator._collate_fn, iterator._drop_last
    fetcher = _DatasetKind.create_fetcher(_DatasetKind.Map, iterator._dataset, *collation)
    owner = weakref.proxy(iterator)

    def next_data() -> Any:
        batch = fetcher.fetch(asked_for.popleft() if asked_for else owner._next_index())
        return _utils.pin_memory.pin_memory(batch) if owner._pin_memory else batch

    iterator._guarded_epoch, iterator._next_data = None, next_data


def _note_indices(original: Callable[..., Any], iterator: Any) -> Any:
    indices = original(iterator)
    if (epoch := vars(iterator).get("_guarded_epoch")) is not None:
        epoch.indices.append(indices)
    return indices
