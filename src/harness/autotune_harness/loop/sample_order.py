"""Gives all trials the same first batches, and each trial later batches of its own.

The same batches let their losses be compared. Batches of its own keep a trial from profiting from
the files that the one before it left in the page cache.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    dataloader,
)

from ..base.monkey_patches import Call, MonkeyPatches
from ..protocol.trial import COMPARED_STEPS, Start
from ..standalone.identity_map import IdentityMap
from .loader_options import give_own_generator, samplers
from .loaders import Loaders, length
from .tracked_loader import TrackedLoader
from .unequal_batches import UnequalBatches
from .warm_cache import KnobShare, WarmCache


class SampleOrder:
    def __init__(
        self,
        start: Start,
        loaders: Loaders,
        patches: MonkeyPatches,
        knob_share: KnobShare,
        repeats_batches: bool = True,
    ) -> None:
        """Without `repeats_batches`, even the first batches are the trial's own."""
        self._common_steps = COMPARED_STEPS if repeats_batches else 0
        self._seed, self._shuffle_seed, self._patches = start.seed, start.shuffle_seed, patches
        if not repeats_batches:
            # The seed must be far from the other trials', since a loader may not shuffle.
            self._shuffle_seed = zlib.crc32(str(start.shuffle_seed).encode())
        warm = (
            WarmCache(start.cache, start.cache_hits, loaders, knob_share) if start.cache else None
        )
        self.warm_cache = warm
        self.unequal = unequal = UnequalBatches(loaders)
        # For each loader, the step that its next indices are for, and how many samples it shuffles.
        self._next_step: dict[int, int] = {}
        self._shuffled: dict[int, int | None] = {}
        # For each rank's sampler, how many indices stay in place.
        self._kept: IdentityMap[int] = IdentityMap()
        self._random_state = torch.get_rng_state()
        patches.wrap(DistributedSampler, "__iter__", self._rotate_rank_indices)
        next_index = dataloader._BaseDataLoaderIter._next_index

        # This runs on every step, so it is spared the general wrapper's extra calls.
        def draw(iterator: Any) -> Any:
            tracked = iterator._autotune_loader
            if tracked is not None and tracked.sample_size is not None:
                unequal.before_draw(tracked, iterator)
            indices = next_index(iterator)
            listed = tracked is not None and tracked.on_indices(iterator, indices)
            if warm and tracked and warm.applies_to(tracked):
                return warm.indices(tracked, indices)
            if not listed:
                return indices
            return self._rotate(id(tracked), indices)

        patches.set(dataloader._BaseDataLoaderIter, "_next_index", draw)

    def before_epoch(self, tracked: TrackedLoader, loader: Any, steps_done: int) -> None:
        """`steps_done` leaves out batches that were only looked at, or loaded and dropped."""
        chain = samplers(loader._index_sampler)
        shufflers = [each for each in chain if isinstance(each, RandomSampler)]
        self._next_step[id(tracked)] = steps_done
        self._shuffled[id(tracked)] = length(shufflers[-1].data_source) if shufflers else None
        if not self._common_steps and isinstance(chain[-1], SequentialSampler):
            self._shuffled[id(tracked)] = length(chain[-1].data_source)
        self.unequal.before_epoch(tracked, loader)
        if tracked.sample_size is not None and type(loader.batch_sampler) is not BatchSampler:
            # Such a sampler may group samples of one size, which other indices would not have.
            self._shuffled[id(tracked)] = None
        if tracked.origin is None:
            return
        tracked.origin.epochs += 1
        # The global generator also serves augmentation when there are no workers, so with it the
        # order would depend on their number. A patch to the loader's line would change its key.
        samples, epochs = tracked.origin.shape[0], tracked.origin.epochs
        seed = zlib.crc32(f"{self._seed} {samples} {epochs}".encode())
        for each in chain:
            if give_own_generator(each, seed) and epochs == 1:
                self._patches.permanent(f"the generator of a {type(each).__name__}")
        for batches in samplers(getattr(loader, "batch_sampler", None)):
            sampler = getattr(batches, "sampler", None)
            if type(sampler) is DistributedSampler and vars(sampler)["shuffle"]:
                self._kept[sampler] = self._common_steps * getattr(batches, "batch_size", 1)

    def is_as_drawn(self, step: int) -> bool:
        """Whether a step, counted from 1, has the baseline's batch."""
        warm = self.warm_cache
        is_cached = warm is not None and not warm.is_as_drawn(step)
        return self._common_steps > 0 and self.unequal.is_as_drawn(step) and not is_cached

    def with_own_random_state(self, call: Call, *args: Any) -> Any:
        """Loads before the first step. A look at a batch before the model is built must not
        change the model's weights, and with no workers the augmentation would."""
        self._swap_random_state()
        try:
            return call(*args)
        finally:
            self._swap_random_state()

    def _swap_random_state(self) -> None:
        state, self._random_state = self._random_state, torch.get_rng_state()
        torch.set_rng_state(state)

    def _rotate(self, loader_id: int, indices: Any) -> Any:
        """Adds the trial's own amount to shuffled indices, which reads other files at no cost."""
        count = self._shuffled.get(loader_id)
        if not count:
            return indices
        self._next_step[loader_id] += 1
        if self._next_step[loader_id] <= self._common_steps or type(indices[0]) is not int:
            return indices
        shift = self._shuffle_seed % count
        return [(each + shift) % count for each in indices]

    def _rotate_rank_indices(self, original: Call, sampler: Any) -> Iterator[int]:
        """A rank must keep its share of the samples, so it only goes on from another place."""
        indices, kept = list(original(sampler)), self._kept.get(sampler)
        if kept is None:
            return iter(indices)
        turn = zlib.crc32(str(self._shuffle_seed).encode())
        start = kept + turn % max(len(indices) - kept, 1)
        return iter(indices[:kept] + indices[start:] + indices[kept:start])
