"""Finds the stored results of a collate function's calls, and tells which are worth keeping."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from .result_store import ResultStore
from .sample_store import StoredSample
from .tokenizer_state import TokenizerDigests

# A call is given up once its results for so many epochs' samples have been stored in vain.
_MOST_UNUSED_EPOCHS = 2
# Comparing stored results with new ones takes one part in so many of the time.
_RESULT_CHECK_PERIOD_OVER_COST = 100
# These bound the memory that each process takes beside the store.
_MOST_KNOWN_BYTES, _BYTES_PER_KNOWN_TEXT, _MOST_TEXT_TABLES = 32 << 20, 500, 16


class KeyedValue:
    """A stored result that may be the input of another call. Its key then stands for it."""

    # `None` once it has been edited.
    key: bytes | None

    @property
    def variant(self) -> tuple[Any, ...] | None:
        """Anything else on which its content depends."""
        raise NotImplementedError


class ResultUse:
    """How the results of one call site, or of the tokenizers, are used in this process."""

    def __init__(self, kind: int) -> None:
        """All processes give the same site the same `kind`."""
        self.kind, self.is_wanted = kind, True
        # These three are of the current batch.
        self.lookups = self.hits = 0
        self.fresh: dict[bytes, StoredSample] = {}
        # A stored result is to be compared with a new one, as an epoch's first always is.
        self.is_comparison_due, self._comparison_due = True, 0.0

    def begin_batch(self) -> None:
        self.lookups, self.hits, self.fresh = 0, 0, {}
        self.is_comparison_due = time.monotonic() >= self._comparison_due

    def count(self, lookups: int, hits: int) -> None:
        self.lookups += lookups
        self.hits += hits

    @contextlib.contextmanager
    def comparing(self) -> Iterator[None]:
        began, self.is_comparison_due = time.monotonic(), False
        yield
        self._comparison_due = began + _RESULT_CHECK_PERIOD_OVER_COST * (time.monotonic() - began)


class KnownTexts:
    """The results that this process has found for some texts. A dictionary finds a text several
    times as fast as the store finds a key, which counts where a step takes only a millisecond."""

    def __init__(self) -> None:
        self._tables: dict[bytes, dict[Any, Any]] = {}
        self._bytes = 0

    def table(self, start: bytes) -> dict[Any, Any]:
        """The results whose keys begin with `start`."""
        if len(self._tables) > _MOST_TEXT_TABLES:
            self._tables, self._bytes = {}, 0
        return self._tables.setdefault(start, {})

    def add(self, table: dict[Any, Any], text: Any, result: Any, result_bytes: int) -> None:
        if self._bytes < _MOST_KNOWN_BYTES and text not in table:
            table[text] = result
            self._bytes += len(text) + result_bytes + _BYTES_PER_KNOWN_TEXT


class BatchResults:
    """What all calls share while one process collates the batches of one epoch."""

    def __init__(
        self, store: ResultStore, texts: KnownTexts, turn_off: Callable[[str], None]
    ) -> None:
        self.store, self.texts, self.turn_off = store, texts, turn_off
        self.tokenizers = TokenizerDigests()
        self.uses: list[ResultUse] = []
        # A result is being computed, so the calls that are a part of it need not be stored.
        self.is_computing = self.has_room = False
        self.batches = self.batch_size = 0

    def add_use(self, kind: int) -> ResultUse:
        self.uses.append(use := ResultUse(kind))
        self._begin(use)
        return use

    def begin_batch(self, size: int) -> None:
        self.batch_size, self.has_room = size, not self.store.is_full
        self.batches += 1
        for use in self.uses:
            self._begin(use)

    def give_up(self, use: ResultUse) -> None:
        """In every process."""
        use.is_wanted, use.fresh = False, {}
        self.store.count_unused_results(use.kind, 1 << 40)

    def end_batch(self) -> None:
        """Stores the new results. They are counted in samples, since one may have several."""
        new_share = 0.0
        for use in (each for each in self.uses if each.lookups and each.is_wanted):
            stored = sum(self.store.put_result(*each) for each in use.fresh.items())
            unused = round(self.batch_size * (stored - use.hits) / use.lookups)
            self.store.count_unused_results(use.kind, unused)
            new_share = max(new_share, stored / use.lookups)
        self.store.count_samples(round(new_share * self.batch_size))

    def _begin(self, use: ResultUse) -> None:
        use.begin_batch()
        unused = self.store.unused_results(use.kind)
        use.is_wanted &= unused <= _MOST_UNUSED_EPOCHS * self.store.length
