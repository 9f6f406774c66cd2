"""Hears what the iterators of all loaders do, including those that fastai builds by itself."""

from __future__ import annotations

import os
import threading
from typing import Any, Protocol

from torch.utils.data import dataloader

from .feed import Feed
from .loaders import Loaders, Origin
from .patching import Call, wrap
from .timeline import Timeline

_KINDS = (dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter)


class Observer(Protocol):
    def restart(self, feed: Feed, loader: Any, build: Call) -> None:
        """Must call `build`, which makes or resets the epoch's iterator."""

    def fetch(self, feed: Feed, iterator: Any, take: Call) -> Any:
        """Returns the next batch, which `take(iterator)` loads."""

    def stopped(self, feed: Feed, began: float) -> None:
        """From `began` until now, workers were being stopped outside of a `fetch`."""


class _Busy(threading.local):
    """This thread is inside a loader."""

    now = False


class Iterators:
    """A loader that is read from another's dataset or worker is left alone."""

    def __init__(
        self, loaders: Loaders, timeline: Timeline, observer: Observer, shuffle_seed: int
    ) -> None:
        self._timeline = timeline
        self._loaders, self._observer, self._shuffle_seed = loaders, observer, shuffle_seed
        self._by_loader: dict[Any, Feed] = {}
        self._busy = _Busy()
        self._forked = False
        for kind in _KINDS:
            wrap(kind, "__init__", self.begin)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_reset", self.begin)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", self._stop)
        self._follow_batches(dataloader._BaseDataLoaderIter)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_forked", True))

    def begin(self, original: Call, iterator: Any, /, loader: Any, **options: Any) -> None:
        if self._nested:
            original(iterator, loader, **options)
            return
        origin = self._loaders.origin(loader)
        if origin and self._loaders.training and origin.key not in self._by_loader:
            self._forget_forerunners(origin)
        feed = self._by_loader.setdefault(origin.key if origin else id(loader), Feed(origin))
        # On the iterator itself, which is still needed while it is being deleted.
        iterator._autotune_feed = feed

        def build() -> None:
            feed.begin(loader, iterator)
            self._busy.now = True
            try:
                original(iterator, loader, **options)
            finally:
                self._busy.now = False
            feed.began(iterator)

        self._observer.restart(feed, loader, build)

    def _forget_forerunners(self, origin: Origin) -> None:
        """A validation set that is built anew for each epoch would pile up here, as a leak does."""
        for key, feed in list(self._by_loader.items()):
            earlier = feed.origin
            alike = earlier and (earlier.stack, earlier.shape) == (origin.stack, origin.shape)
            if alike and earlier is not self._loaders.training:
                del self._by_loader[key]

    @property
    def _nested(self) -> bool:
        return self._forked or self._busy.now

    def _follow_batches(self, kind: Any) -> None:
        """These two run on every step, so they are spared the general wrapper's extra calls."""
        next_index, next_batch, busy = kind._next_index, kind.__next__, self._busy

        def draw(iterator: Any) -> Any:
            feed, index = iterator._autotune_feed, next_index(iterator)
            return feed.drew(iterator, index, self._shuffle_seed) if feed else index

        def take(iterator: Any) -> Any:
            busy.now = True
            try:
                return next_batch(iterator)
            finally:
                busy.now = False

        def fetch(iterator: Any) -> Any:
            feed = iterator._autotune_feed
            if feed is None or busy.now or self._forked:
                return next_batch(iterator)
            return self._observer.fetch(feed, iterator, take)

        kind._autotune_feed, kind._next_index, kind.__next__ = None, draw, fetch

    def _stop(self, original: Call, iterator: Any) -> None:
        began = self._timeline.now()
        original(iterator)
        feed = iterator._autotune_feed
        if feed is not None and not self._nested:
            self._observer.stopped(feed, began)
