"""Reads a sample while watching it, to find the part of its work that need not be done again."""

from __future__ import annotations

import contextlib
import math
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from .dataset_watch import DatasetWatch
from .read_effects import ReadEffects, file_version, files_held_open
from .read_stages import Paused, ReadStages, locate_sample
from .sample_bytes import same_samples, sample_to_bytes
from .sample_store import StoredSample

# The cut of a sample that is stored whole.
WHOLE_SAMPLE = 0
# A cut is trusted once so many samples have come out the same in a second read.
_REPEATED_READS = 3
# Paths are followed until so many reads in a row have had no need of it.
_FOLLOWED_READS = 4
_TRIVIAL_READ_S = 50e-6
# These functions map a file from compiled code, which the count of bytes read does not show.
_FILE_MAPPERS = {"read_file", "read_image", "decode_image", "from_file", "safe_open", "memory_map"}
# These methods make Pillow decode an image in another way, unless it is decoded already.
_DECODING_CHOICES = {"draft", "thumbnail", "seek"}


class ReadPlan:
    """What is known of the reads of one data set."""

    def __init__(self, dataset: Any) -> None:
        self.stages = ReadStages(dataset)
        # For each cut at which samples are stored, how many have been read twice.
        self.repeated: Counter[int] = Counter()
        # The cuts whose values have differed in a second read.
        self.refused: set[int] = set()
        self.last_was_stored = False
        # The least time for a second read that has needed no file.
        self.quickest_s = math.inf

    def cuts_to_try(self) -> list[int]:
        """Trying every cut is slow, so that is done only while none is known to work."""
        is_settled = self.last_was_stored and sum(self.repeated.values()) >= _REPEATED_READS
        return sorted(self.repeated) if is_settled else list(self.stages.cuts)


class WatchedReads:
    """Each read gives just what `dataset[index]` would, and draws the same random numbers."""

    def __init__(self, names: set[str]) -> None:
        """`names` are those that the user's loading code uses."""
        self._decodes_images = names.isdisjoint(_DECODING_CHOICES)
        self._maps_files = not names.isdisjoint(_FILE_MAPPERS)
        self._reads_to_follow = _FOLLOWED_READS
        self._plans: dict[int, ReadPlan] = {}
        self._open_files: dict[str, bool] | None = None
        # The versions of the files that have been looked at for this batch.
        self._versions: dict[str, Any] = {}

    def plan_of(self, dataset: Any) -> ReadPlan:
        if id(dataset) not in self._plans:
            self._plans[id(dataset)] = ReadPlan(dataset)
        return self._plans[id(dataset)]

    def begin_batch(self) -> None:
        self._open_files, self._versions = None, {}

    def current(self, stored: StoredSample | None) -> StoredSample | None:
        """The stored sample, or `None` if one of its files has changed."""
        for path, version in stored.files.items() if stored else ():
            if path not in self._versions:
                self._versions[path] = file_version(path)
            if self._versions[path] != version:
                return None
        return stored

    def are_trivial(self) -> bool:
        """Whether the samples so far came from memory about as quickly as from a cache."""
        times_s = (plan.quickest_s for plan in self._plans.values())
        return max(times_s, default=math.inf) < _TRIVIAL_READ_S

    def call(self, compute: Callable[[], Any], watch: DatasetWatch) -> Any:
        """A call's result, and that as it can be stored if the call need not be repeated."""
        with self._watching(watch) as effects:
            value = compute()
            is_steady = not effects.must_be_repeated()
            return value, self._saved(value, WHOLE_SAMPLE, effects) if is_steady else None

    def resume(self, outer: Any, index: Any, stored: StoredSample) -> Any:
        """The sample, from what is stored of it."""
        value = pickle.loads(stored.content)
        if stored.cut == WHOLE_SAMPLE:
            return value
        dataset, _ = locate_sample(outer, index)
        stages = self.plan_of(dataset).stages
        return stages.run(dataset, value, stored.cut, stages.cuts[-1])

    def read_and_compare(self, outer: Any, index: Any, stored: StoredSample) -> tuple[Any, bool]:
        """The sample, read anew, and whether that read came by what is stored."""
        dataset, index = locate_sample(outer, index)
        stages = self.plan_of(dataset).stages
        value, is_same = _read_up_to(stages, dataset, index, stored)
        if isinstance(value, Paused):
            value = stages.run(dataset, value, stored.cut, stages.cuts[-1])
        return value, is_same

    def read(
        self,
        outer: Any,
        index: Any,
        watch: DatasetWatch,
        is_unchanged: Callable[[], bool],
    ) -> tuple[Any, StoredSample | None]:
        """The sample, and the latest point of its read that can be stored. `is_unchanged` says
        whether reading has left the data set as it was."""
        dataset, index = locate_sample(outer, index)
        plan = self.plan_of(dataset)
        stages, last = plan.stages, plan.stages.cuts[-1]
        value, done, found = stages.begin(index), 0, []
        with self._watching(watch) as effects:
            for cut in plan.cuts_to_try():
                value, done = stages.run(dataset, value, done, cut), cut
                if effects.must_be_repeated():
                    break
                if not isinstance(value, Paused):
                    if last not in plan.refused:
                        found.append(self._saved(value, WHOLE_SAMPLE, effects))
                    break
                if cut not in plan.refused and (needed := stages.still_needed(value, cut)):
                    found.append(self._saved(needed, cut, effects))
        latest_first = filter(None, reversed(found))
        steady = (e for e in latest_first if self._repeats(dataset, index, e, watch, is_unchanged))
        stored = next(steady, None)
        plan.last_was_stored = stored is not None
        if isinstance(value, Paused):
            value = stages.run(dataset, value, done, last)
        return value, stored

    def read_together(
        self,
        dataset: Any,
        indices: list[Any],
        wanted: set[Any],
        watch: DatasetWatch,
        is_unchanged: Callable[[], bool],
    ) -> tuple[Any, dict[Any, StoredSample | None] | None]:
        """Reads through a data set's own `__getitems__`. The `wanted` samples are read again
        alone. The second value is `None` if one of them depends on the rest of its batch."""
        with ReadEffects(watch.generators, watch.logs, False) as effects:
            samples = dataset.__getitems__(indices)
            is_random = effects.must_be_repeated()
        if is_random or not is_unchanged():
            return samples, {}
        if type(samples) is not list or len(samples) != len(indices):
            return samples, None
        stored = {}
        for index, sample in zip(indices, samples):
            if index not in wanted:
                continue
            with watch.generators.as_in_another_epoch(), self._watching(watch) as effects:
                alone = dataset.__getitems__([index])[0]
                if effects.must_be_repeated() or not same_samples(sample, alone):
                    return samples, None
                stored[index] = self._saved(alone, WHOLE_SAMPLE, effects)
        return samples, stored

    @contextlib.contextmanager
    def _watching(self, watch: DatasetWatch) -> Iterator[ReadEffects]:
        follows_paths = self._maps_files or self._reads_to_follow > 0
        with ReadEffects(watch.generators, watch.logs, follows_paths) as effects:
            yield effects
        left = self._reads_to_follow - 1
        self._reads_to_follow = _FOLLOWED_READS if effects.has_unseen_reads else left

    def _saved(self, value: Any, cut: int, effects: ReadEffects) -> StoredSample | None:
        if (content := sample_to_bytes(value, self._decodes_images)) is None:
            return None
        if self._open_files is None:
            self._open_files = files_held_open()
        files = effects.sources(self._open_files)
        return None if files is None else StoredSample(cut, files, content)

    def _repeats(
        self,
        dataset: Any,
        index: Any,
        stored: StoredSample,
        watch: DatasetWatch,
        is_unchanged: Callable[[], bool],
    ) -> bool:
        """A value can depend on the seed, the worker or the clock without drawing a number."""
        plan = self.plan_of(dataset)
        stages, cut = plan.stages, stored.cut or plan.stages.cuts[-1]
        if plan.repeated[cut] >= _REPEATED_READS:
            return True
        if not is_unchanged():
            return False
        with contextlib.suppress(Exception), watch.generators.as_in_another_epoch():
            before, began = watch.generators.states(), time.perf_counter()
            _, is_same = _read_up_to(stages, dataset, index, stored)
            if not stored.files:
                plan.quickest_s = min(plan.quickest_s, time.perf_counter() - began)
            if is_same and before == watch.generators.states():
                plan.repeated[cut] += 1
                return True
        plan.refused.add(cut)
        del plan.repeated[cut]
        return False


def _read_up_to(stages: ReadStages, dataset: Any, index: Any, stored: StoredSample) -> Any:
    """The value at the stored sample's cut, and whether it is the stored one."""
    value = stages.run(dataset, stages.begin(index), 0, stored.cut or stages.cuts[-1])
    needed = stages.still_needed(value, stored.cut) if isinstance(value, Paused) else value
    return value, is_stored_as(needed, stored)


def is_stored_as(value: Any, stored: StoredSample) -> bool:
    if (content := sample_to_bytes(value)) is None:
        return False
    old = stored.content
    return content == old or same_samples(pickle.loads(content), pickle.loads(old))
