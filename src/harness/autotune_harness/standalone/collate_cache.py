"""The collate cache: keeps what a collate function computes for each sample in every epoch.

Results are found by their content, so batches may be put together in any way, and padding and
random masking run as before. Each kind of work that it can keep is a `CollatePart`.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from .cache_fix import CacheFix
from .fetching import FETCH_FIXES, add_fetch_fix, dataset_of
from .result_store import ResultStore
from .state import Snapshot, StateReader
from .stored_results import BatchResults, KnownTexts


class CollatePart:
    """It must not keep the collate function's objects alive."""

    # Whether this collate function may do such work.
    applies = True

    def __init__(self, state: Snapshot, names: set[str]) -> None:
        """`state` is all that the function can reach, and `names` are those in the user's code."""

    def begin_epoch(self, results: BatchResults) -> Callable[[], Any]:
        """Gives a function that makes the context in which a batch is collated."""
        raise NotImplementedError


def add_collate_part(source: Any, kind: type[CollatePart], limit_bytes: int | None) -> None:
    add_fetch_fix(source, CollateCache(limit_bytes))
    if cache := FETCH_FIXES.get((CollateCache, id(dataset_of(source)))):
        cache.kinds = [*dict.fromkeys([*cache.kinds, kind])]


class CollateCache(CacheFix):
    name = "the collate cache"
    sent = (*CacheFix.sent, "kinds")
    makes_batches, wraps_collate = False, True
    store: ResultStore

    def __init__(self, limit_bytes: int | None = None) -> None:
        super().__init__(limit_bytes)
        self.kinds: list[type[CollatePart]] = []
        self.parts: list[CollatePart] | None = None
        self.texts = KnownTexts()
        self._collate_fn: Callable[[], Any] = lambda: None

    def before_workers(self, loader: Any) -> None:
        # Forked workers inherit the parts, and need not make them in each epoch.
        if self._collate_fn() is not loader.collate_fn:
            self._make_parts(loader.collate_fn)
        if self.parts and not hasattr(self, "store"):
            self.store = ResultStore(len(loader.dataset), self.room_bytes())
        elif not hasattr(self, "store"):
            self.turn_off(None)

    def adapt(self, fetcher: Any) -> None:
        if hasattr(self, "store") and fetcher.auto_collation:
            try:
                if self.parts is None:
                    self._make_parts(fetcher.collate_fn)
                fetcher.collate_fn = CachedCollate(fetcher.collate_fn, self)
            except Exception as error:
                self.turn_off(f"it could not start ({error!r})")

    def _make_parts(self, collate_fn: Any) -> None:
        reader = StateReader()
        state = reader.read({"collate_fn": collate_fn})
        parts = (kind(state, set(reader.members.names.lines)) for kind in self.kinds)
        self.parts = [each for each in parts if each.applies]
        with contextlib.suppress(TypeError):
            self._collate_fn = weakref.ref(collate_fn)


class CachedCollate:
    """What one process calls in one epoch in place of the collate function."""

    def __init__(self, collate_fn: Any, cache: CollateCache) -> None:
        self.collate_fn, self._cache = collate_fn, cache
        self.results = BatchResults(cache.store, cache.texts, cache.turn_off)
        self._contexts = [part.begin_epoch(self.results) for part in cache.parts or ()]

    def __call__(self, samples: Any) -> Any:
        self._cache.look_at_memory()
        if not self._cache.is_active or type(samples) is not list:
            return self.collate_fn(samples)
        self.results.begin_batch(len(samples))
        with contextlib.ExitStack() as stack:
            for context in self._contexts:
                stack.enter_context(context())
            batch = self.collate_fn(samples)
        self.results.end_batch()
        return batch
