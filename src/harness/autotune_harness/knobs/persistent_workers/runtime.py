"""Whether the workers live on from one epoch to the next."""

from __future__ import annotations

from ...loop.tracked_loader import TrackedLoader
from ..loader_knob import LoaderKnob


class PersistentWorkers(LoaderKnob):
    name = "persistent_workers"

    def read_from(self, loader: TrackedLoader) -> bool:
        return loader.persistent_workers
