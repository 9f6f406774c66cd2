"""Makes a burst read its samples from a cache that the data set fills, as all later epochs will."""

from __future__ import annotations

from typing import Any

from .loaders import Loaders
from .tracked_loader import TrackedLoader

_BATCHES = 4


class WarmCache:
    """Repeats the indices of the first few batches. `kind` is `private` or `shared`.

    For a cache that holds only a part of the data, `hits` is the share of the indices to repeat."""

    def __init__(self, kind: str, hits: float | None, loaders: Loaders) -> None:
        self._kind, self._loaders = kind, loaders
        self._batches: list[Any] = []
        self._drawn = 0
        self._miss_share, self._misses_owed = 0.0 if hits is None else 1 - hits, 0.0

    def applies_to(self, tracked: TrackedLoader) -> bool:
        loader, origin = tracked.loader, tracked.origin
        # Workers that restart take their caches with them.
        lasts = self._kind == "shared" or loader.num_workers == 0 or loader.persistent_workers
        return bool(lasts and origin and self._loaders.is_training(origin))

    def cold_steps(self, tracked: TrackedLoader) -> int:
        """The first step, and those until each worker finds each of the batches cached."""
        workers = max(tracked.workers, 1)
        filling = _BATCHES + workers - 1 if self._kind == "shared" else _BATCHES * workers
        return 1 + filling if self.applies_to(tracked) else 0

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
        is_filled = turn >= _BATCHES
        if not isinstance(drawn, list):
            return drawn if is_filled and self._misses() else repeated
        return [
            own if is_filled and self._misses() else repeated[place % len(repeated)]
            for place, own in enumerate(drawn)
        ]

    def _misses(self) -> bool:
        """Whether the next index is to be a new one."""
        self._misses_owed += self._miss_share
        is_due = self._misses_owed >= 1
        self._misses_owed -= is_due
        return is_due
