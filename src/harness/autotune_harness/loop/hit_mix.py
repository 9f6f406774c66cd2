"""Makes batches in which a cache finds as many samples as it will in the job's later epochs."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from torch.utils import data

_SHUFFLING_SAMPLERS = (
    data.RandomSampler,
    data.DistributedSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
)


def joins_any_samples(chain: list[Any]) -> bool:
    """Whether these samplers make batches at random. Others may join only samples of one size."""
    kinds = [type(each) for each in chain]
    return len(kinds) == 2 and kinds[0] is data.BatchSampler and kinds[1] in _SHUFFLING_SAMPLERS


class HitMix:
    """`filled` are the batches with which the cache was filled, and `share` is that of the hits."""

    def __init__(self, filled: list[Any], share: float, length: int, by_sample: bool) -> None:
        """`length` is that of the data set. Without `by_sample`, a batch stays together."""
        self._by_sample, self._miss_share, self._misses_owed = by_sample, 1 - share, 0.0
        self._random = random.Random(0)
        samples = [*dict.fromkeys(index for each in filled for index in each)] if by_sample else []
        # The cache may have had no room for the last ones.
        self._kept = samples[: max(int(share * length), 1)] or filled
        self._held, self._hits = set(self._kept if by_sample else ()), self._shuffled()

    def batch(self, drawn: Any) -> Any:
        """Takes the place of a batch that the sampler has drawn."""
        if self._by_sample:
            return [own if self._misses(own) else next(self._hits) for own in drawn]
        # Workers take the batches in turn, so a regular pattern could give one of them every miss.
        return drawn if self._random.random() < self._miss_share else next(self._hits)

    def _misses(self, index: Any) -> bool:
        self._misses_owed += self._miss_share
        is_due = self._misses_owed >= 1 and index not in self._held
        self._misses_owed -= is_due
        return is_due

    def _shuffled(self) -> Iterator[Any]:
        while True:
            yield from self._random.sample(self._kept, len(self._kept))
