"""The sample cache: keeps in memory what a data set would compute again in every epoch.

It fills as samples are read, and all workers share it. It keeps each sample's work up to the first
step that draws a random number or has an effect, and the rest runs anew. A sample is read again
when one of its files changes, and the cache is emptied when the data set changes. Once its memory
is used up, the other samples are read as they were without it.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from numbers import Integral
from typing import Any

from torch.utils.data import Subset, get_worker_info

from .cache_fix import CacheFix
from .dataset_watch import CHECK_PERIOD_OVER_COST, DatasetWatch, are_handles, steady_digests
from .fetching import FETCH_FIXES, PLAIN_SEQUENCES, add_fetch_fix, dataset_of, read_samples
from .read_stages import locate_sample
from .sample_store import SampleStore, StoredSample
from .state import StateReader
from .watched_read import WatchedReads, is_stored_as
from .worker_copy import start_method, unpickled_contents

# The cache gives up once it has been emptied so many times in a row before it was of use.
_MOST_USELESS_FILLS = 3
# So much of the data set's arrays and containers, such as its labels, is compared for every batch.
_COPIED_BYTES = 2 << 20


def cache_samples(loader: Any, limit_bytes: int | None = None) -> Any:
    """Gives the same loader, whose samples now come through a cache. Where a framework builds the
    loader, pass the data set instead. All caches together take at most `limit_bytes`, by default a
    quarter of the memory, and never more than half of what is free."""
    if type(dataset_of(loader)) not in PLAIN_SEQUENCES:
        add_fetch_fix(loader, SampleCache(limit_bytes))
    return loader


def cache_of(loader: Any) -> SampleCache | None:
    return FETCH_FIXES.get((SampleCache, id(getattr(loader, "dataset", None))))


class SampleCache(CacheFix):
    name = "the sample cache"
    sent = (*CacheFix.sent, "_names_in_code", "_unpickled")
    reads: WatchedReads

    def __init__(self, limit_bytes: int | None = None) -> None:
        super().__init__(limit_bytes)
        self._useless_fills = 0
        # The weights of a model that the data set calls are part of its state.
        self.state_reader.members.may_call_models = True
        # The digests of the state that the stored samples were made from: of all of it, and of
        # as much as a look between two batches takes in.
        self._whole_state: dict[str, Any] | None = None
        self.known_state: dict[str, Any] = {}
        # The names that the data set's code and the `collate_fn` use.
        self._names_in_code: set[str] = set()
        # The state that a spawned worker makes for itself, as the training process has it.
        self._unpickled: dict[str, int] = {}

    def before_workers(self, loader: Any) -> None:
        dataset, before = loader.dataset, self._whole_state
        self.note_state(dataset)
        if loader.num_workers > 0 and start_method(loader) != "fork":
            self._unpickled = unpickled_contents({"dataset": dataset})
        if before is None:
            collating = StateReader()
            collating.read({"collate_fn": loader.collate_fn})
            self._names_in_code = set(collating.members.names.lines)
            self._make_store(dataset)
        elif before != self._whole_state or self.store.length != len(dataset):
            self.empty(dataset, "the script keeps changing the data set")
        elif self.store.replaced > self.store.samples // 2:
            self.empty(dataset, "the data set's files keep changing")
        elif not self.store.samples and self.store.misses > 2 * len(dataset):
            self.turn_off("no part of a sample can be kept")

    def after_unpickling(self, dataset: Any) -> None:
        """All processes fill and read one store, so all must have the same data set."""
        own = unpickled_contents({"dataset": dataset})
        if paths := [path for path, content in self._unpickled.items() if own.get(path) != content]:
            self.turn_off(f"`{paths[0]}` is not the same in a spawned worker")
        self.note_state(dataset)
        self.reads = WatchedReads(self._names_in_code)

    def adapt(self, fetcher: Any) -> None:
        if self._whole_state is not None and fetcher.auto_collation:
            fetcher.dataset = CachedDataset(fetcher.dataset, self)

    def note_state(self, dataset: Any) -> None:
        self._whole_state = steady_digests(self.state_reader.read({"dataset": dataset}, whole=True))
        self.known_state.clear()
        self.known_state.update(steady_digests(self.state_reader.read({"dataset": dataset})))

    def empty(self, dataset: Any, why_if_useless: str) -> None:
        """Workers that are running keep the old store, which goes with their copy of the state."""
        was_used = self.store.hits > self.store.samples // 2
        self._useless_fills = 0 if was_used else self._useless_fills + 1
        if self._useless_fills >= _MOST_USELESS_FILLS:
            self.turn_off(why_if_useless)
        else:
            self._make_store(dataset)

    def is_needless(self) -> bool:
        """Whether the loader's work is all in its collate function, which has its own cache."""
        is_trivial = self.reads.are_trivial() or (
            not self.store.samples and self.store.misses > self.store.length
        )
        return is_trivial and any(store.samples for store in self.sibling_stores())

    def _make_store(self, dataset: Any) -> None:
        vars(self).pop("store", None)
        self.store = SampleStore(len(dataset), self.room_bytes())
        self._names_in_code.update(self.state_reader.members.names.lines)
        self.reads = WatchedReads(self._names_in_code)
        # Forked workers inherit the plan, and need not make it in each epoch.
        self.reads.plan_of(locate_sample(dataset, 0)[0])


class CachedDataset:
    """What one process reads in one epoch in place of the data set."""

    def __init__(self, dataset: Any, cache: SampleCache) -> None:
        self.dataset, self._cache = dataset, cache
        self._watch = DatasetWatch(dataset, cache.state_reader, cache.known_state, _COPIED_BYTES)
        # The store that the last batch came from. Another loader of the data set may replace it.
        self._store: Callable[[], SampleStore | None] = lambda: None
        # When a stored sample is next compared with a new one. The epoch's first always is, which
        # also lets a new worker open its files.
        self._comparison_due = 0.0
        self._in_worker = get_worker_info() is not None
        while type(dataset) is Subset:
            dataset = dataset.dataset
        self._reads_together = callable(getattr(dataset, "__getitems__", None))

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[Any]) -> Any:
        cache = self._cache
        cache.look_at_memory()
        if cache.is_active and cache.is_needless():
            cache.turn_off(None)
        if cache.is_active and (self._store() is not cache.store or self._watch.may_have_changed()):
            self._follow_changes()
        if not cache.is_active:
            cache.turn_off(None)
            return read_samples(self.dataset, indices)
        store, fresh = cache.store, dict[int, StoredSample]()
        self._store = weakref.ref(store)
        are_numbers = all(type(each) is int or isinstance(each, Integral) for each in indices)
        if not (are_numbers and 0 <= min(indices, default=-1) <= max(indices) < store.length):
            store.count(0, len(indices))
            return read_samples(self.dataset, indices)
        cache.reads.begin_batch()
        if self._reads_together:
            samples = self._read_together(indices, store, fresh)
        else:
            samples = self._read_singly(indices, store, fresh)
        if fresh and self._is_unchanged():
            for index, stored in fresh.items():
                store.put(index, stored)
        return samples

    def _read_singly(self, indices: list[Any], store: SampleStore, fresh: Any) -> list[Any]:
        cache, dataset, samples, hits = self._cache, self.dataset, [], 0
        compares = time.monotonic() >= self._comparison_due
        for index in indices:
            stored = cache.reads.current(store.get(index)) if cache.is_active else None
            if stored is not None and compares:
                began, compares = time.monotonic(), False
                sample, is_same = cache.reads.read_and_compare(dataset, index, stored)
                self._end_comparison(is_same, stored, began)
            elif stored is not None:
                sample, hits = cache.reads.resume(dataset, index, stored), hits + 1
            elif store.is_full or not cache.is_active:
                sample = dataset[index]
            else:
                sample, stored = cache.reads.read(dataset, index, self._watch, self._is_unchanged)
                fresh.update({index: stored} if stored else {})
            samples.append(sample)
        store.count(hits, len(indices) - hits)
        return samples

    def _read_together(self, indices: list[Any], store: SampleStore, fresh: Any) -> Any:
        reads, dataset = self._cache.reads, self.dataset
        before: list[Any] = [reads.current(store.get(index)) for index in indices]
        if all(before) and time.monotonic() < self._comparison_due:
            store.count(len(indices), 0)
            return [reads.resume(dataset, *each) for each in zip(indices, before)]
        store.count(0, len(indices))
        if all(before) or store.is_full:
            began, samples = time.monotonic(), read_samples(self.dataset, indices)
            if before[0]:
                self._end_comparison(is_stored_as(samples[0], before[0]), before[0], began)
            return samples
        wanted = {index for index, stored in zip(indices, before) if not stored}
        samples, new = reads.read_together(
            dataset, indices, wanted, self._watch, self._is_unchanged
        )
        if new is None:
            self._cache.turn_off("a sample depends on the rest of its batch")
        fresh.update((index, stored) for index, stored in (new or {}).items() if stored)
        return samples

    def _end_comparison(self, is_same: bool, stored: StoredSample, began: float) -> None:
        # The file may have changed during the read.
        self._cache.reads.begin_batch()
        if not is_same and self._cache.reads.current(stored):
            self._cache.turn_off("the data set now gives other samples")
        elif self._watch.may_have_changed():
            self._is_unchanged()
        self._comparison_due = began + CHECK_PERIOD_OVER_COST * (time.monotonic() - began)

    def _follow_changes(self) -> None:
        """Acts on what the script or a `worker_init_fn` has changed since the last batch."""
        changes = self._watch.changes()
        paths = [
            p for p, values in changes.items() if not (self._in_worker and are_handles(values))
        ]
        if hidden := self._watch.hidden_state():
            self._cache.turn_off(f"`{hidden}` can change unseen")
        elif paths and self._in_worker:
            self._cache.turn_off(f"`{paths[0]}` has changed in a worker")
        elif paths:
            try:
                self._cache.note_state(self.dataset)
                self._cache.empty(self.dataset, f"`{paths[0]}` keeps changing")
            except (OSError, MemoryError) as error:
                self._cache.turn_off(f"it could not start again ({error!r})")

    def _is_unchanged(self) -> bool:
        """Whether reading has left the data set as it was, apart from opening things."""
        changes = self._watch.changes()
        if paths := [path for path, values in changes.items() if values is None]:
            self._cache.turn_off(f"reading changes `{paths[0]}`")
        elif changes and not self._in_worker:
            self._cache.note_state(self.dataset)
        return self._cache.is_active
