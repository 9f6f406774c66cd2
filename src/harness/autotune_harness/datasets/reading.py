"""Finds the ways in which reading a data set in workers differs from reading it in one process."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from statistics import median
from typing import Any

from ..base import callsites
from ..protocol.data_check import Hazard
from ..standalone.state import StateReader, general_path
from . import cache_capacity
from .sites import is_named, site_of
from .spawned_worker import spawn_hazards
from .worker_reads import SAMPLES_PER_READ, WorkerReads, read_in_worker, reads_stream

_EPOCH_SEEDS = (1 << 20, 2 << 20)
# Where no state shows a cache, a read counts as cached when it is this many times faster the second
# time, and saves this much. Page faults and cold CPU caches alone stay below that.
_CACHED_IS_FASTER = 3.0
_CACHED_SAVES_S = 0.5e-3
# A cache that serves less than this share of an epoch leaves all epochs about as slow as the first.
_FEWEST_HITS = 0.1


class Reading:
    """One worker reads first. Another worker, and the first again as in the next epoch, are asked
    only if that leaves a doubt."""

    def __init__(self, loader: Any, reader: StateReader, for_training: bool = True) -> None:
        self._loader, self._reader = loader, reader
        # The forks then find the loader's code already known, and so does `site`.
        state = reader.snapshot(loader)
        self._own = read_in_worker(loader, reader, 0, _EPOCH_SEEDS[0], None)
        # The paths of the state that reading changes.
        self.changed = self._own.changed
        reader.members.calls_models |= self._own.calls_models
        # A generator that these samples have not used may be for a rare class, or a later epoch.
        generators = (path for path, piece in state.items() if piece.is_generator and for_training)
        named = (
            path for path in generators if is_named(reader, path) and not state[path].is_shared
        )
        self._unused_generators = [path for path in named if general_path(path) not in self.changed]
        self.hazards = [Hazard(kind, path, self._site(kind, path)) for kind, path in self._find()]
        # For a cache that holds only a part of the data, the share of a later epoch that it serves.
        self.cache_hits: float | None = None
        self.measure_cache("cache", "cached-randomness")

    def compare_with_spawned_worker(self) -> None:
        """Adds the hazards of workers that are not forked, if the loader's are such."""
        if self._own.error is None:
            self.hazards += spawn_hazards(
                self._loader, self._reader, self._own.indices, self.changed
            )

    def measure_cache(self, *kinds: str) -> None:
        """Finds `cache_hits`, if the cache is of one of these kinds. That fills a shared one."""
        if any(hazard.kind in kinds for hazard in self.hazards):
            rounds = self._own.first, self._own.second
            cold_s, warm_s = (self._read_s(each.seconds) / SAMPLES_PER_READ for each in rounds)
            self.cache_hits = cache_capacity.hit_share(self._loader, self._reader, cold_s, warm_s)
        if self.cache_hits is not None and self.cache_hits < _FEWEST_HITS:
            self.hazards = [h for h in self.hazards if h.kind not in ("cache", "shared-cache")]

    @functools.cached_property
    def _other_worker(self) -> WorkerReads:
        return read_in_worker(self._loader, self._reader, 1, _EPOCH_SEEDS[0], self._own.indices)

    @functools.cached_property
    def _next_epoch(self) -> WorkerReads:
        return read_in_worker(self._loader, self._reader, 0, _EPOCH_SEEDS[1], self._own.indices)

    def _find(self) -> Iterator[tuple[str, str | None]]:
        own = self._own
        yield from own.inherited.items()
        if own.error is not None:
            if not own.inherited:
                yield "unreadable", own.error
            return
        advances = own.first.generators != own.second.generators or self._unused_generators
        if counter := self._counter_that_matters():
            yield "repeats-in-workers", counter
        elif advances or self._varying or self._seeds_itself:
            in_workers = self._repeated(self._other_worker, "in-workers")
            yield from in_workers or self._repeated(self._next_epoch, "in-epochs")
        yield from self._cache()

    def _site(self, kind: str, path: str | None) -> str | None:
        code = getattr(self._loader.worker_init_fn, "__code__", None)
        if kind.startswith("seed-"):
            return code and callsites.place(code.co_filename, code.co_firstlineno)
        return site_of(self._reader, path)

    @property
    def _seeds_itself(self) -> bool:
        return self._loader.worker_init_fn is not None and bool(self._own.first.drew_from)

    @functools.cached_property
    def _varying(self) -> list[tuple[int, int]]:
        """The values that differ between the rounds, though the indices and the global generators
        were the same. Each is given by its read and its place in it."""
        return _differences(self._own.first.values, self._own.second.values)

    def _counter_that_matters(self) -> str | None:
        usual = self._own.second.values
        for path, ahead in self._own.counted_on.items():
            if ahead is None or set(_differences(usual, ahead.values)) - set(self._varying):
                return path
        return None

    def _repeated(self, other: WorkerReads, where: str) -> list[tuple[str, str | None]]:
        """What goes on from read to read in one process, but starts over in the `other` worker."""
        own = self._own
        for path, state in own.first.generators.items():
            # A generator that is seeded anew for each sample is back at the same state.
            advances = own.second.generators.get(path) != state or path in self._unused_generators
            if advances and state == other.first.generators.get(path):
                return [(f"repeats-{where}", path)]
        if any(own.seeded.get(name, 0) == other.seeded.get(name) for name in own.first.drew_from):
            return [(f"seed-repeats-{where}", None)]
        places = {place for _, place in self._varying}
        if any(_column(own, place) == _column(other, place) for place in places):
            return [(f"repeats-{where}", self._changed_path)]
        return []

    @property
    def _changed_path(self) -> str | None:
        """The first piece of the data set that reading changes."""
        return next((path for path in self._own.changed if path != "dataset"), None)

    def _cache(self) -> Iterator[tuple[str, str | None]]:
        own = self._own
        cold_s, warm_s = (self._read_s(each.seconds) for each in (own.first, own.second))
        kept = self._filled_path()
        is_faster = cold_s >= _CACHED_IS_FASTER * warm_s and cold_s - warm_s >= _CACHED_SAVES_S
        if kept is None and not is_faster:
            return
        path = kept or self._changed_path
        if self._is_private(kept, cold_s, warm_s):
            keeps_draws = own.first.drew_from and not own.second.drew_from
            kind = "cached-randomness" if keeps_draws else "cache"
            yield "stream-cache" if reads_stream(self._loader) else kind, path
        elif (path or own.wrote) and not reads_stream(self._loader):
            # With no change and no write, the faster read comes from the system's page cache.
            yield "shared-cache", path

    def _filled_path(self) -> str | None:
        """The state that each new sample changes, and that a sample read again does not."""
        first, second = self._own.first.changed, self._own.second.changed
        by_all = (
            path for path in (first[-1] if first else ()) if all(path in each for each in first)
        )
        return next((path for path in by_all if not any(path in each for each in second)), None)

    def _is_private(self, kept: str | None, cold_s: float, warm_s: float) -> bool:
        """Whether the next worker has to fill the cache again."""
        again = self._next_epoch.first
        if kept is not None:
            return any(kept in each for each in again.changed)
        return bool(self._read_s(again.seconds) > (cold_s * warm_s) ** 0.5)

    def _read_s(self, seconds: list[float]) -> float:
        """A stream's first read opens it."""
        return median(seconds[1 if reads_stream(self._loader) else 0 :] or [0.0])


def _differences(one: list[list[Any]], other: list[list[Any]]) -> list[tuple[int, int]]:
    return [
        (read, place)
        for read, pair in enumerate(zip(one, other))
        for place, (first, second) in enumerate(zip(*pair))
        if first != second
    ]


def _column(reads: WorkerReads, place: int) -> list[Any]:
    return [values[place : place + 1] for values in reads.first.values + reads.second.values]
