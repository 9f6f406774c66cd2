"""Finds the stored results of a collate function's calls, and tells which are worth keeping."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .dataset_watch import CHECK_PERIOD_OVER_COST
from .sample_store import SampleStore, StoredSample
from .tokenizer_state import TokenizerDigests
from .watched_read import WatchedReads

# A call is given up once its results for so many epochs' samples have been stored in vain.
_MOST_UNUSED_EPOCHS = 2
# These bound the memory that each process takes beside the store.
_MOST_KNOWN_TEXTS, _LONGEST_KNOWN_TEXT, _MOST_TEXT_TABLES = 20_000, 4096, 16


class ResultUse:
    """How the results of one call site, or of the tokenizers, are used in this process."""

    def __init__(self, number: int) -> None:
        """All processes give the same site the same `number`."""
        self.number, self.is_wanted = number, True
        # These three are of the current batch.
        self.lookups = self.hits = 0
        self.fresh: dict[bytes, StoredSample] = {}
        # A stored result is to be compared with a new one, as an epoch's first always is.
        self.is_comparison_due, self._comparison_due = True, 0.0

    def begin_batch(self) -> None:
        self.lookups, self.hits, self.fresh = 0, 0, {}
        self.is_comparison_due = time.monotonic() >= self._comparison_due

    def count_hits(self, count: int) -> None:
        self.lookups += count
        self.hits += count

    @contextlib.contextmanager
    def comparing(self) -> Iterator[None]:
        began, self.is_comparison_due = time.monotonic(), False
        yield
        self._comparison_due = began + CHECK_PERIOD_OVER_COST * (time.monotonic() - began)


class KnownTexts:
    """The results that this process has found for some texts. A dictionary finds a text several
    times as fast as the store finds a key, which counts where a step takes only a millisecond."""

    def __init__(self) -> None:
        self._store: Callable[[], SampleStore | None] = lambda: None
        self._tables: dict[bytes, dict[Any, Any]] = {}
        self._count = 0

    def table(self, store: SampleStore, start: bytes) -> dict[Any, Any]:
        """The results whose keys begin with `start`. They point into the store."""
        if self._store() is not store or len(self._tables) > _MOST_TEXT_TABLES:
            self._store, self._tables, self._count = weakref.ref(store), {}, 0
        return self._tables.setdefault(start, {})

    def add(self, table: dict[Any, Any], text: Any, result: Any) -> None:
        if self._count < _MOST_KNOWN_TEXTS and len(text) <= _LONGEST_KNOWN_TEXT:
            table[text], self._count = result, self._count + 1


class BatchResults:
    """What all calls share while one process collates the batches of one epoch."""

    store: SampleStore

    def __init__(self, cache: Any, names: set[str], texts: KnownTexts) -> None:
        """`names` are those that the user's code uses."""
        self.turn_off, self.reads = cache.turn_off, WatchedReads(names)
        self.tokenizers, self.texts = TokenizerDigests(), texts
        # A result is being computed, so the calls that are a part of it need not be stored.
        self.is_computing = self.has_room = False
        self.batches = self.batch_size = 0

    def begin_batch(self, store: SampleStore, size: int, uses: list[ResultUse]) -> None:
        self.store, self.batch_size, self.has_room = store, size, not store.is_full
        self.batches += 1
        self.reads.begin_batch()
        for use in uses:
            use.begin_batch()
            use.is_wanted &= store.unused_results(use.number) <= _MOST_UNUSED_EPOCHS * store.length

    def find(self, key: bytes, use: ResultUse) -> StoredSample | None:
        stored = self.store.get_result(key)
        if stored is not None and stored.files:
            stored = self.reads.current(stored)
        use.lookups += 1
        use.hits += stored is not None
        return stored

    def give_up(self, use: ResultUse) -> None:
        """In every process."""
        use.is_wanted, use.fresh = False, {}
        self.store.count_unused_results(use.number, 1 << 40)

    def end_batch(self, uses: list[ResultUse]) -> None:
        """Stores the new results. They are counted in samples, since one may have several."""
        new_share = 0.0
        for use in (each for each in uses if each.lookups and each.is_wanted):
            stored = sum(self.store.put_result(*each) for each in use.fresh.items())
            unused = round(self.batch_size * (stored - use.hits) / use.lookups)
            self.store.count_unused_results(use.number, unused)
            new_share = max(new_share, stored / use.lookups)
        self.store.count_collated(round(new_share * self.batch_size))
