"""Passes on what the iterators of all loaders do, including those that a framework builds."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Protocol

from torch.utils.data import dataloader

from ..base.monkey_patches import Call, MonkeyPatches
from .hooks import LoopHooks
from .loaders import Origin
from .tracked_loader import TrackedLoader

KINDS = (dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter)


class LoaderObserver(Protocol):
    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        """Must call `build`, which makes or resets the epoch's iterator."""

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        """Returns the next batch, which `take(iterator)` loads."""


class _Busy(threading.local):
    """This thread is inside a loader."""

    now = False


class Iterators:
    """A loader that is read from another's dataset or worker is left alone."""

    def __init__(
        self,
        loop: LoopHooks,
        observer: LoaderObserver,
        kind: Callable[[Origin | None], TrackedLoader],
        patches: MonkeyPatches,
    ) -> None:
        self._loop, self._loaders = loop, loop.loaders
        self._observer, self._kind = observer, kind
        self._by_loader: dict[Any, TrackedLoader] = {}
        self._busy = _Busy()
        self._forked = False
        for each in KINDS:
            patches.wrap(each, "__init__", self.begin)
        patches.wrap(dataloader._MultiProcessingDataLoaderIter, "_reset", self.begin)
        patches.wrap(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", self._stop)
        self._follow_batches(dataloader._BaseDataLoaderIter, patches)
        patches.after_fork(self._disable_in_child)

    def begin(self, original: Call, iterator: Any, /, loader: Any, **options: Any) -> None:
        if self._nested:
            original(iterator, loader, **options)
            return
        origin = self._loaders.origin(loader)
        if origin and self._loaders.training and origin.key not in self._by_loader:
            self._forget_loaders_like(origin)
        key = origin.key if origin else id(loader)
        tracked = self._by_loader.setdefault(key, self._kind(origin))
        # On the iterator itself, which is still needed while it is being deleted.
        iterator._autotune_loader = tracked

        def build() -> None:
            tracked.before_epoch(loader, iterator)
            self._busy.now = True
            try:
                original(iterator, loader, **options)
            finally:
                self._busy.now = False
            tracked.epoch_began(iterator)

        self._observer.restart(tracked, loader, build)

    def _forget_loaders_like(self, origin: Origin) -> None:
        """A validation loader that is built anew for each epoch would otherwise never be freed."""
        for key, tracked in list(self._by_loader.items()):
            earlier = tracked.origin
            if earlier and earlier.is_like(origin) and earlier is not self._loaders.training:
                del self._by_loader[key]

    def _disable_in_child(self) -> None:
        self._forked = True

    @property
    def _nested(self) -> bool:
        return self._forked or self._busy.now

    def _follow_batches(self, kind: Any, patches: MonkeyPatches) -> None:
        """This runs on every step, so it is spared the general wrapper's extra calls."""
        next_batch, busy, unwatched = kind.__next__, self._busy, self._loop.models.unwatched

        def take(iterator: Any) -> Any:
            busy.now = True
            try:
                return unwatched(next_batch, iterator)
            finally:
                busy.now = False

        def fetch(iterator: Any) -> Any:
            tracked = iterator._autotune_loader
            if tracked is None or busy.now or self._forked:
                return next_batch(iterator)
            return self._observer.fetch(tracked, iterator, take)

        patches.set(kind, "_autotune_loader", None)
        patches.set(kind, "__next__", fetch)

    def _stop(self, original: Call, iterator: Any) -> None:
        began = self._loop.timeline.now()
        original(iterator)
        tracked = iterator._autotune_loader
        if tracked is not None and not self._nested:
            self._loop.notify("after_shutdown", tracked, began)
