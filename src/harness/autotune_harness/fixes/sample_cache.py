"""Keeps what a data set computes in the same way in every epoch, and finds out how much that is."""

from __future__ import annotations

import os
import pickle
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import default_collate

from ..base import env
from ..base.patches import Call
from ..datasets.forking import become_worker
from ..runtime import errors, ranks
from ..standalone.state import StateReader, digests_of, general_path
from . import fetching, stores
from .cuts import Cut, all_cuts
from .effects import Generators, file_version
from .equality import same
from .fetching import FastFetch, Verdict

_DEFAULT_LIMIT_BYTES = 1 << 30
# For the samples that are larger than those seen, and for the list of the files that were read.
_HEADROOM, _BYTES_PER_ENTRY = 1.5, 64
_FEWEST_SAMPLES, _MOST_SAMPLES, _ENOUGH_S = 2, 32, 0.06
# A cut may have a value that cannot be kept, such as an open file. So many are tried.
_MOST_CUTS = 3


def limit_bytes() -> int:
    """For this process and its workers. Each rank has a cache of its own."""
    return int(os.environ.get(env.CACHE_BYTES, _DEFAULT_LIMIT_BYTES)) // ranks.count()


class SampleCache(FastFetch):
    def __init__(self, dataset: Any, verdict: Verdict) -> None:
        place, example = verdict.plan
        self._cut: Cut = all_cuts(dataset)[place]()
        memory, length = stores.SharedMemory(verdict.memory_bytes), len(dataset)
        self._memory = memory
        self._store = (
            stores.Pickles(memory, length)
            if example is None
            else stores.Columns(memory, length, pickle.loads(example))
        )

    def fetch(self, indices: list[Any], collate: Call, generators: Generators) -> Any:
        if min(indices) < 0:
            raise IndexError("the sampler gives negative indices")
        fresh: dict[int, Any] = {}
        if missing := self._store.missing(indices):
            with generators.noting_effects() as effects:
                fresh = {index: self._cut.first(index) for index in missing}
            if effects.must_be_repeated:
                raise RuntimeError("a sample has turned out to be random, or to write a file")
            if not effects.files or self._memory.note(pickle.dumps(effects.files)):
                self._store.put(fresh)
            # A later step may change its value in place, so a repeated index gets it once only.
            fresh = {index: fresh[index] for index in self._store.missing(missing)}
        second = self._cut.second

        def finish(values: list[Any]) -> Any:
            return collate(values if second is None else list(map(second, indices, values)))

        return self._store.batch(indices, fresh, finish)

    def outdated_by(self) -> str | None:
        for note in self._memory.notes():
            for path, version in pickle.loads(note).items():
                if file_version(path) != version:
                    return f"{path} has changed"
        return None


def check(loader: Any) -> Verdict:
    """Call it in a fork."""
    return _Check(loader).run()


def _are_columns(example: bytes, samples: list[Any]) -> bool:
    """Whether the samples are tuples that stack into one tensor for each place."""
    if type(pickle.loads(example)) is not list:
        return False
    shapes = {tuple(getattr(part, "shape", None) for part in sample) for sample in samples}
    return len(shapes) == 1 and all(map(torch.is_tensor, pickle.loads(example)))


class _Check:
    def __init__(self, loader: Any) -> None:
        self._loader, self._dataset, self._reader = loader, loader.dataset, StateReader()
        self._cuts = all_cuts(self._dataset)

    def run(self) -> Verdict:
        own = self._digests()
        become_worker(self._loader, 0, 1)
        first, *self._indices = fetching.some_indices(self._dataset, 1 + _MOST_SAMPLES)
        # The first sample pays for imports and connections.
        fetching.plain_fetch(self._dataset, [first], list)
        self._generators = Generators(fetching.state_of(self._dataset, self._reader))
        opened, before = self._changed_since(own), self._digests()
        self._keep_few_indices()
        if changed := self._changed_since(before):
            return Verdict(f"reading changes `{changed[0]}`")
        verdicts = []
        for place in range(self._last_without_effects(), -1, -1)[:_MOST_CUTS]:
            try:
                verdicts.append(self._judge(place))
            except Exception as error:
                verdicts.append(Verdict(errors.cause(error)))
            if verdicts[-1].obstacle is None:
                verdicts[-1].changed_by_reading = set(map(general_path, opened))
                return verdicts[-1]
        return verdicts[0] if verdicts else Verdict("its samples are random from their first step")

    def _keep_few_indices(self) -> None:
        began = perf_counter()
        for count, index in enumerate(self._indices, 1):
            fetching.plain_fetch(self._dataset, [index], list)
            if count >= _FEWEST_SAMPLES and perf_counter() - began > _ENOUGH_S:
                del self._indices[count:]

    def _last_without_effects(self) -> int:
        """By bisection, which starts with the whole sample. It is -1 if there is none."""
        good, bad = -1, len(self._cuts)
        place = bad - 1
        while bad - good > 1:
            if self._is_repeatable(place):
                good = place
            else:
                bad = place
            place = (good + bad) // 2
        return good

    def _is_repeatable(self, place: int) -> bool:
        """Whether another worker gets the same value in another epoch."""
        values = []
        for worker_id in (0, 1):
            become_worker(self._loader, worker_id, 2 + worker_id)
            with self._generators.noting_effects() as effects:
                values.append(self._cuts[place]().first(self._indices[0]))
            if effects.must_be_repeated:
                return False
        return same(*values)

    def _judge(self, place: int) -> Verdict:
        cut, indices = self._cuts[place](), self._indices
        began = perf_counter()
        with self._generators.noting_effects() as effects:
            values = list(map(cut.first, indices))
        if cut.second is not None and len(values[0]) == 0:
            # Such lines are there for their effect, as a wait or a request is.
            return Verdict("the lines before its first random step give no value to keep")
        sizes = [len(stores.dumps(value)) for value in values]
        # Pillow decodes a picture only once it is saved, so saving is timed again and taken off.
        saved_at = perf_counter()
        for value in values:
            stores.dumps(value)
        computed_s = saved_at - began - (perf_counter() - saved_at)
        entry_bytes = _BYTES_PER_ENTRY + (sum(sizes) + len(pickle.dumps(effects.files))) / len(
            sizes
        )
        needed_bytes = round(entry_bytes * len(self._dataset))
        verdict = Verdict(None, computed_s / len(indices), cut.description, needed_bytes)
        if needed_bytes > limit_bytes():
            verdict.obstacle = "it would not fit in the cache's memory limit"
            return verdict
        verdict.memory_bytes = min(round(_HEADROOM * needed_bytes), limit_bytes())
        example = self._example_batch(cut, values)
        verdict.plan = place, example
        # A `collate_fn` of the script's own may change the samples in place.
        if cut.second is None and self._loader.collate_fn is default_collate:
            verdict.container = "columns" if example and _are_columns(example, values) else "list"
        cache = SampleCache(self._dataset, verdict)
        # The cache is filled as by one worker, and compared with what another one reads.
        cache.fetch(indices, list, self._generators)
        become_worker(self._loader, 0, 4)
        if not fetching.agrees(cache, self._loader, indices, self._generators):
            return Verdict("its samples differ from one reading to the next")
        return verdict

    def _example_batch(self, cut: Cut, values: list[Any]) -> bytes | None:
        """For samples that can be kept as columns."""
        if cut.second is not None or self._loader.collate_fn is not default_collate:
            return None
        batch = default_collate(values[:_FEWEST_SAMPLES])
        return stores.dumps(batch) if stores.Columns.can_hold(batch) else None

    def _digests(self) -> dict[str, Any]:
        return digests_of(fetching.state_of(self._dataset, self._reader))

    def _changed_since(self, before: dict[str, Any]) -> list[str]:
        return fetching.changed_paths(before, fetching.state_of(self._dataset, self._reader))
