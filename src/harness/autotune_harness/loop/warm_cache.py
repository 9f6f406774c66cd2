"""Makes a burst read its samples from a cache that the data set fills, as all later epochs will."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .hit_mix import HitMix, joins_any_samples
from .loader_options import samplers
from .loaders import Loaders, length
from .tracked_loader import TrackedLoader

_BATCHES = 4

# Given a loader, the share of hits with which to go on, if its cache is that of the knob.
KnobShare = Callable[[Any], "float | None"]


class WarmCache:
    """Repeats the indices of the first few batches. `kind` is `private` or `shared`.

    For a cache that holds only a part of the data, `hits` is the share of the indices to repeat."""

    def __init__(
        self, kind: str, hits: float | None, loaders: Loaders, knob_share: KnobShare
    ) -> None:
        self._kind, self._hits, self._loaders, self._knob_share = kind, hits, loaders, knob_share
        self._batches: list[Any] = []
        self._drawn = 0
        self._mix: HitMix | None = None
        # The batches that were drawn before any had misses.
        self._unmixed = 0

    def applies_to(self, tracked: TrackedLoader) -> bool:
        loader, origin = tracked.loader, tracked.origin
        # Workers that restart take their caches with them.
        lasts = self._kind == "shared" or loader.num_workers == 0 or loader.persistent_workers
        return bool(lasts and origin and self._loaders.is_training(origin))

    def cold_steps(self, tracked: TrackedLoader) -> int:
        """The first step, and those until each worker finds each of the batches cached."""
        workers = max(tracked.workers, 1)
        filling = _BATCHES + workers - 1 if self._kind == "shared" else _BATCHES * workers
        return 1 + max(filling, self._unmixed) if self.applies_to(tracked) else 0

    def is_as_drawn(self, step: int) -> bool:
        """Whether a step, counted from 1, has the baseline's batch. A shared cache may be a knob's,
        which the baseline lacks."""
        return self._kind != "shared" or step <= _BATCHES

    def indices(self, tracked: TrackedLoader, drawn: Any) -> Any:
        if len(self._batches) < _BATCHES:
            self._batches.append(drawn)
        # Workers take the batches in turn, so that each fills a private cache with the same ones.
        readers = 1 if self._kind == "shared" else max(tracked.loader.num_workers, 1)
        turn = self._drawn // readers
        repeated = self._batches[turn % len(self._batches)]
        self._drawn += 1
        if self._mix is None and turn >= _BATCHES:
            self._begin_mixing(tracked, turn)
        if self._mix is not None:
            return self._mix.batch(drawn)
        if not isinstance(drawn, list):
            return repeated
        return [repeated[place % len(repeated)] for place in range(len(drawn))]

    def _begin_mixing(self, tracked: TrackedLoader, turn: int) -> None:
        loader, share = tracked.loader, self._hits
        # The knob's cache knows its share once it holds the batches, so the queue must have passed.
        if share is None and turn == _BATCHES + loader.num_workers * (loader.prefetch_factor or 0):
            share = self._knob_share(loader)
        if share is not None:
            by_sample = joins_any_samples(samplers(loader._index_sampler))
            self._mix = HitMix(self._batches, share, length(loader.dataset) or 0, by_sample)
            self._unmixed = self._drawn - 1
