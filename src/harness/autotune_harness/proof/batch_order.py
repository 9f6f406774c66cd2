"""Decides which batches a pass loads, and with which seeds, so that both sides load the same."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import RandomSampler

from ..loop.hit_mix import HitMix
from ..loop.loader_options import give_own_generator, samplers
from ..standalone.generators import SavedGenerators, seed_global_generators

# Drawing a sampler's indices takes about a second for this many.
_MOST_DRAWN_SAMPLES = 2_000_000


class BatchOrder:
    """The indices of one pass's batches. The first `count` batches are spread evenly over the
    epoch, since its first ones may be smaller than its last. The others follow, for a pass that
    turns out to be needed whole.

    The first `seeded` of them are the same on both sides. If the sampler shuffles, `side` picks
    the rest, so that one side does not find the other's files in the page cache."""

    def __init__(
        self, seed: int, count: int, seeded: int, side: int, repeated: list[Any] | None
    ) -> None:
        """The pass begins with the `repeated` batches, or fills that list with its own."""
        self._seed, self._count, self._seeded, self._side = seed, count, seeded, side
        self._repeated, self._spreads = repeated, count > seeded + 1
        self._indices: Iterator[Any] | None = None
        # Puts new samples among the repeated ones, for a cache that holds only a part of the data.
        self.mix: HitMix | None = None
        self.drawn = 0

    def next_batch(self, iterator: Any, batches: int | None) -> tuple[Any, int | None]:
        """The next batch's indices, and any seed for it. `batches` is the epoch's length."""
        if self._indices is None:
            self._indices = self._arrange(iterator, batches)
        indices = next(self._indices)
        self.drawn += 1
        return indices, seed_for(self._seed, self.drawn) if self.drawn <= self._seeded else None

    def _arrange(self, iterator: Any, batches: int | None) -> Iterator[Any]:
        chain = samplers(iterator._index_sampler)
        for sampler in chain:
            # Trials leave a generator on the sampler, so both sides replace it to draw alike.
            give_own_generator(sampler, self._seed)
            # Workers that restart draw their seeds from this generator too.
            if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
                generator.manual_seed(self._seed)
        size = next((size for each in chain if (size := getattr(each, "batch_size", 0))), 1)
        wanted = min(batches or 0, _MOST_DRAWN_SAMPLES // size) if self._spreads else 0
        with SavedGenerators():
            seed_global_generators(self._seed)
            drawn = list(itertools.islice(iterator._sampler_iter, max(wanted, self._count, 1)))
        stride = len(drawn) / max(self._count, 1)
        if stride > 1:
            shift = self._side if stride >= 2 and _shuffles(chain) else 0
            places = [int(n * stride) + shift * (n >= self._seeded) for n in range(self._count)]
            others = sorted(set(range(len(drawn))).difference(places))
            drawn = [drawn[place] for place in places + others]
        if self._repeated is not None:
            self._repeated[:] = self._repeated or drawn[: self._count]
            # The sides compare the seeded batches, so those are the same on both.
            count = min(self._seeded, self._count) if self.mix else self._count
            drawn[:count] = self._repeated[:count]
            if self.mix:
                return itertools.chain(
                    drawn[:count],
                    map(self.mix.batch, itertools.chain(drawn[count:], iterator._sampler_iter)),
                )
        return itertools.chain(drawn, iterator._sampler_iter)


def _shuffles(chain: list[Any]) -> bool:
    return any(isinstance(each, RandomSampler) or getattr(each, "shuffle", False) for each in chain)


def seed_for(*place: object) -> int:
    """Makes random draws depend on their place in the job, and not on which process makes them."""
    return zlib.crc32(repr(place).encode())


class SeededIndices:
    """Goes to a worker in place of a batch's indices. The worker unpickles it just before it loads
    the batch, which seeds its generators and gives it the indices. So spawned workers need no
    patch."""

    def __init__(self, seed: int, indices: Any) -> None:
        self._arguments = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_worker, self._arguments

    def __iter__(self) -> Iterator[Any]:
        """Seeds this process instead, where the worker guard loads the batch in it."""
        yield from _seed_worker(*self._arguments)


def _seed_worker(seed: int, indices: Any) -> Any:
    seed_global_generators(seed)
    return indices
