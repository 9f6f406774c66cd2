"""The number of processes that load batches."""

from __future__ import annotations

from ...loop.tracked_loader import TrackedLoader
from ..loader_knob import LoaderKnob


class NumWorkers(LoaderKnob):
    name = "num_workers"

    def read_from(self, loader: TrackedLoader) -> int:
        return loader.workers
