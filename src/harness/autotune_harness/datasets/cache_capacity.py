"""Finds out how much of a later epoch a data set's own cache serves, whatever bounds it.

A fork reads new samples for a moment, and then reads them again. If all are still there, it pads
the containers and counters that grew, as if ever more of the data had been read. The cache is full
where it no longer keeps a new sample, or drops another one for it.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import random
import sys
from collections import deque
from statistics import mean
from time import perf_counter
from typing import Any

from torch.utils.data import SequentialSampler, _DatasetKind

from ..standalone.state import Snapshot, StateReader
from .forking import in_worker

_READING_S = 1.0
_FEWEST_READS, _MOST_READS = 4, 20_000
# This many of the samples are read again. One of them may be slow by chance.
_CHECKED = 32
# The cache is padded to each of this many shares of the data, up to this many samples.
_LEVELS, _MOST_PADDED = 16, 2_000_000
# Hits cannot be told from misses in a cache that saves less of a read's time than this.
_LEAST_SAVED_SHARE, _LEAST_SAVED_S = 0.15, 5e-5
_LRU_CACHE = type(functools.lru_cache(len))


def hit_share(loader: Any, reader: StateReader, cold_s: float, warm_s: float) -> float | None:
    """`None` for a cache that holds everything. The times are of a new and a cached sample."""
    if cold_s - warm_s < max(_LEAST_SAVED_SHARE * cold_s, _LEAST_SAVED_S):
        return None

    return in_worker(loader, lambda: _Cache(loader, reader, cold_s, warm_s).hit_share())


class _Cache:
    def __init__(self, loader: Any, reader: StateReader, cold_s: float, warm_s: float) -> None:
        self._loader, self._reader, self._count = loader, reader, len(loader.dataset)
        # A first read is a hit below this time, and a second one below this share of the first.
        self._hit_s, self._hit_share = math.sqrt(cold_s * warm_s), (1 + warm_s / cold_s) / 2
        self._fetcher = _DatasetKind.create_fetcher(
            loader._dataset_kind, loader.dataset, True, list, False
        )
        sampler = getattr(loader.batch_sampler, "sampler", None)
        self._is_in_order = type(sampler) is SequentialSampler
        self._unread = random.sample(range(self._count), min(self._count, _MOST_READS))
        # The time of each new sample's first read, by its index.
        self._first_s: dict[int, float] = {}

    def hit_share(self) -> float | None:
        # The first read may create the cache.
        self._read_s(self._unread.pop())
        most = (len(self._unread) - min(2 * _LEVELS, len(self._unread) // 4)) // 2
        amounts, counts = [_amounts(self._snapshot())], []
        for _ in range(2):
            counts.append(self._read_new(most))
            amounts.append(_amounts(self._snapshot()))
        first_s = {index: s for index, s in self._first_s.items() if s > self._hit_s}
        if len(first_s) < _FEWEST_READS:
            return None
        growth = _steady_growth(amounts, counts)
        share = self._by_reading_again(first_s)
        if share is None:
            share = self._by_declared_size(growth)
        return self._by_padding(growth) if share is None else share

    def _read_new(self, most: int) -> int:
        count, began = 0, perf_counter()
        while count < most and (count < _FEWEST_READS or perf_counter() - began < _READING_S / 2):
            index, count = self._unread.pop(), count + 1
            self._first_s[index] = self._read_s(index)
        return count

    def _by_reading_again(self, first_s: dict[int, float]) -> float | None:
        """The newest come first, since each miss may push an old one out."""
        newest = list(reversed(first_s))
        checked = newest[:: math.ceil(len(newest) / _CHECKED)]
        kept: list[int] = []
        missed: list[int] = []
        for place, index in enumerate(checked):
            is_hit = self._read_s(index) < self._hit_share * first_s[index]
            (kept if is_hit else missed).append(place)
        if len(missed) <= 1:
            return None
        capacity = len(kept) / len(checked) * len(first_s)
        if self._keeps(checked[missed[-1]], first_s[checked[missed[-1]]]):
            return self._share(capacity, evicts=True)
        if kept and mean(kept) - mean(missed) < len(checked) / 4:
            # The cache picks its samples by index, so repeated batches hold their fair share.
            return None
        # A shared cache may have held some samples from the start.
        held_before = (1 - len(first_s) / len(self._first_s)) * self._count
        return self._share(capacity + held_before, evicts=False)

    def _by_declared_size(self, growth: dict[str, float]) -> float | None:
        state = self._snapshot()
        for path, per_sample in growth.items():
            value = state[path].value
            size = value.cache_info().maxsize if isinstance(value, _LRU_CACHE) else None
            if size is not None and per_sample >= 0.5 and size / per_sample < self._count:
                return self._share(size / per_sample, evicts=True)
        return None

    def _by_padding(self, growth: dict[str, float]) -> float | None:
        held = 1 + len(self._first_s)
        for level in range(1, _LEVELS + 1 if growth else 0):
            # Each level reads up to two more samples.
            wanted = level * min(self._count - 3, _MOST_PADDED) // _LEVELS
            if wanted <= held or len(self._unread) < 2:
                continue
            state = self._snapshot()
            for path in growth.keys() & state.keys():
                self._pad(state, path, round(growth[path] * (wanted - held)))
            capacity, held = (held + wanted) / 2, wanted
            # These containers have gained an item with every sample so far.
            filling = {path: state[path] for path in growth.keys() & state.keys()}
            filling = {
                path: piece
                for path, piece in filling.items()
                if growth[path] >= 1 and type(piece.value) not in (int, float)
            }
            padded = _amounts(filling)
            try:
                for _ in range(2):
                    index, held = self._unread.pop(), held + 1
                    if is_kept := self._keeps(index, self._read_s(index)):
                        break
            except Exception:
                # The cache has tried to drop some of the padding.
                return self._share(capacity, evicts=True)
            now = _amounts(self._snapshot())
            if not is_kept or any(now.get(path, 0) <= padded[path] for path in padded):
                return self._share(capacity, evicts=is_kept)
        return None

    def _pad(self, state: Snapshot, path: str, amount: int) -> None:
        """A container gets more references to one of its items, which take little memory."""
        value, keys = state[path].value, (object() for _ in range(amount))
        if type(value) in (int, float):
            parent, _, name = path.rpartition(".")
            module = sys.modules.get(type(self._loader.dataset).__module__)
            holder = state[parent].value if parent in state else module
            if hasattr(holder, name):
                setattr(holder, name, value + amount)
        elif isinstance(value, dict) and value:
            value.update(zip(keys, itertools.repeat(next(reversed(value.values())))))
        elif isinstance(value, set):
            value.update(keys)
        elif isinstance(value, list) and len(value) >= self._count:
            # The list has a place for each sample. The next two to be read keep empty places.
            item, spared = next(each for each in value if each is not None), self._unread[-2:]
            empty = (place for place, each in enumerate(value) if each is None)
            for place in itertools.islice((each for each in empty if each not in spared), amount):
                value[place] = item
            self._unread = [index for index in self._unread if value[index] is None]
        elif isinstance(value, (list, deque)) and value:
            value.extend(itertools.repeat(value[-1], amount))

    def _share(self, capacity: float, evicts: bool) -> float:
        """A cache that drops its oldest sample serves only those that come again soon enough. The
        formula gives their share between two shuffled epochs."""
        held = min(capacity / self._count, 0.999)
        if not evicts:
            return held
        return 0.0 if self._is_in_order else held + (1 - held) * math.log(1 - held)

    def _keeps(self, index: int, first_s: float) -> bool:
        """Whether the cache holds a sample that was just read. One slow read may be chance."""
        return any(self._read_s(index) < self._hit_share * first_s for _ in range(2))

    def _read_s(self, index: int) -> float:
        began = perf_counter()
        self._fetcher.fetch([index])
        return perf_counter() - began

    def _snapshot(self) -> Snapshot:
        return self._reader.snapshot(self._loader)


def _steady_growth(amounts: list[dict[str, float]], counts: list[int]) -> dict[str, float]:
    """What each sample has added at each path, where both runs of reads about agree on that."""
    growth = {}
    for path in set.intersection(*map(set, amounts)):
        before, between, after = (each[path] for each in amounts)
        rates = (between - before) / counts[0], (after - between) / counts[1]
        if 0 < max(rates) <= 2 * min(rates):
            growth[path] = (after - before) / sum(counts)
    return growth


def _amounts(state: Snapshot) -> dict[str, float]:
    """Each number in the state, and how much each container holds, by path."""
    amounts: dict[str, float] = {}
    for path, piece in state.items():
        value = piece.value
        if type(value) in (int, float):
            amounts[path] = value
        elif isinstance(value, _LRU_CACHE):
            amounts[path] = value.cache_info().currsize
        elif isinstance(value, list):
            amounts[path] = sum(map(operator.is_not, value, itertools.repeat(None)))
        elif isinstance(value, (dict, set, deque)):
            amounts[path] = len(value)
    return amounts
