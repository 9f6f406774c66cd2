"""The number of batches that each worker loads ahead."""

from __future__ import annotations

from ...loop.loader_options import DEFAULT_PREFETCH_FACTOR
from ...loop.tracked_loader import TrackedLoader
from ..loader_knob import LoaderKnob


class PrefetchFactor(LoaderKnob):
    name = "prefetch_factor"

    def read_from(self, loader: TrackedLoader) -> int:
        return loader.prefetch_factor or DEFAULT_PREFETCH_FACTOR
