"""Tries the caches on a few samples, to find what they would save and how large they would be."""

from __future__ import annotations

import contextlib
import io
from time import perf_counter
from typing import Any

from ...base import callsites
from ...datasets.forking import become_worker
from ...standalone.cache_fix import cache_room_bytes
from ...standalone.dataset_watch import DatasetWatch
from ...standalone.fetching import PLAIN_SEQUENCES, read_samples
from ...standalone.read_stages import locate_sample
from ...standalone.sample_bytes import same_samples
from ...standalone.sample_cache import CachedDataset, SampleCache
from ...standalone.state import StateReader
from ...standalone.watched_read import WHOLE_SAMPLE
from ..loader_fix import Saving, some_indices
from . import collating
from .size import needed_bytes

# The estimate of the memory leaves room for samples that are larger than those seen.
_HEADROOM = 1.5
_FEWEST_SAMPLES, _MOST_SAMPLES, _ENOUGH_S = 3, 33, 0.2
# A smaller part of the data is not worth the memory, which the files' page cache could use.
_LEAST_KEPT_SHARE = 0.1
# A cache that saves less than this share of what another does is left out of the patch.
_LEAST_PART_SHARE = 0.1
_NOTHING_TO_KEEP = "no part of a sample can be kept"
_TOO_LARGE = "too little of it would fit in the cache's memory limit"


def check(loader: Any, limit_bytes: int | None) -> Saving:
    """Changes the data set and the process, so it must run in a fork."""
    # The samples are measured whatever the limit is.
    dataset, cache = loader.dataset, SampleCache()
    # The result says why a cache has turned itself off.
    with contextlib.redirect_stderr(io.StringIO()):
        try:
            if type(dataset) in PLAIN_SEQUENCES:
                cache.turn_off(None)
            else:
                cache.before_workers(loader)
        except MemoryError:
            return Saving(_TOO_LARGE)
        collate_cache = collating.start(loader)
        become_worker(loader, 0, 1)
        reader = CachedDataset(dataset, cache)
        indices = _fill(reader)
        parts = [_in_samples(dataset, cache, indices)]
        if collate_cache.is_active:
            parts += filter(None, [collating.check(loader, collate_cache, reader, indices)])
    saving = max(parts, key=lambda part: (part.obstacle is None, part.saved_s))
    if saving.obstacle:
        return saving
    least_s = _LEAST_PART_SHARE * saving.saved_s
    parts = [part for part in parts if part.obstacle is None and part.saved_s >= least_s]
    saving.calls = [call for part in parts for call in part.calls]
    saving.saved_s = sum(part.saved_s for part in parts)
    needed, room = sum(part.memory_bytes for part in parts), cache_room_bytes(limit_bytes)
    saving.memory_bytes = max(min(round(_HEADROOM * needed), room), needed)
    if room < _LEAST_KEPT_SHARE * needed:
        saving.obstacle = _TOO_LARGE
    return saving


def _in_samples(dataset: Any, cache: SampleCache, indices: list[int]) -> Saving:
    if not cache.is_active:
        return Saving(cache.why_off or _NOTHING_TO_KEEP)
    if not (held := [*filter(cache.store.get, indices)]):
        return Saving(_TOO_LARGE if cache.store.is_full else _NOTHING_TO_KEEP)
    if (saved_s := _saved_s(dataset, cache, held)) is None:
        return Saving("its samples differ from one reading to the next")
    what = _what_is_kept(dataset, cache, held[-1])
    return Saving(None, saved_s, what, needed_bytes(cache.store), calls=["cache_samples"])


def _fill(reader: CachedDataset) -> list[int]:
    """Gives the indices that it has read."""
    began, indices = perf_counter(), some_indices(reader, _MOST_SAMPLES)
    # The first sample pays for imports and connections, so it is read once more.
    reader.__getitems__(indices[:1])
    for start in range(0, len(indices), _FEWEST_SAMPLES):
        reader.__getitems__(indices[start : start + _FEWEST_SAMPLES])
        if perf_counter() - began > _ENOUGH_S:
            return indices[: start + _FEWEST_SAMPLES]
    return indices


def _saved_s(dataset: Any, cache: SampleCache, indices: list[int]) -> float | None:
    """The time saved for one sample. `None` if the cache changes a sample or a random draw."""
    watch, saved_s = DatasetWatch(dataset, StateReader(), {}), 0.0
    watch.changes()
    generators = watch.generators
    for index in indices:
        stored: Any = cache.store.get(index)
        outcomes = []
        for sign, read, arguments in (
            (1, _read_plainly, (dataset, index)),
            (-1, cache.reads.resume, (dataset, index, stored)),
        ):
            with generators.rewinding():
                began = perf_counter()
                sample = read(*arguments)
                saved_s += sign * (perf_counter() - began)
                outcomes.append([sample, generators.states()])
        if not same_samples(*outcomes):
            return None
    return max(saved_s, 0.0) / len(indices)


def _read_plainly(dataset: Any, index: int) -> Any:
    return read_samples(dataset, [index])[0]


def _what_is_kept(dataset: Any, cache: SampleCache, index: int) -> str:
    stored: Any = cache.store.get(index)
    if stored.cut == WHOLE_SAMPLE:
        return "each sample"
    stages = cache.reads.plan_of(locate_sample(dataset, index)[0]).stages
    file, line = stages.method.__code__.co_filename, stages.stages[stored.cut].line
    site = "" if callsites.is_library(file) else f" ({callsites.place(file, line)})"
    return f"each sample up to its first random step{site}"
