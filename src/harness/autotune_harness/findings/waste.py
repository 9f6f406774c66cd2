"""Runs the detectors of needless work: those of the fixes, and those that only give advice."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable

from torch.utils.data import DataLoader

from ..base import callsites
from ..base.monkey_patches import MonkeyPatches
from ..knobs.fix import Fix
from ..loop.hooks import LoopHooks
from ..loop.route import Route
from ..loop.tracked_loader import TrackedLoader
from ..protocol.inspection import Waste
from .padding import Padding

_FEWEST_ITERATORS, _MOST_PASSES_PER_ITERATOR = 3, 2
# An epoch has to be this many times as long as what is taken from each iterator.
_EPOCH_OVER_TAKEN = 4


class WasteDetectors:
    def __init__(self, loop: LoopHooks, fixes: list[Fix], patches: MonkeyPatches) -> None:
        self._loop, self._fixes, self._patches = loop, fixes, patches
        self._paddings: list[Padding] = []
        self._iterators = 0
        self._iterator_site: str | None = None
        for fix in fixes:
            fix.watch(patches)
        loop.models.for_each(self._watch_model, patches)

    def before_epoch(self, tracked: TrackedLoader) -> None:
        if tracked is self._loop.loader:
            self._iterators += 1
            self._iterator_site = self._iterator_site or callsites.caller_of(DataLoader)

    def detect(self, waits_for_data: bool) -> list[Waste]:
        detectors: list[Callable[[], Waste | None]] = [self._fresh_iterators, self._launch_blocking]
        detectors += [functools.partial(fix.detect, waits_for_data) for fix in self._fixes]
        detectors += [each.detect for each in self._paddings]
        found = []
        for detector in detectors:
            # Detectors run the script's own code in ways that it was not written for.
            with contextlib.suppress(Exception):
                found.append(detector())
        return [waste for waste in found if waste is not None]

    def _watch_model(self, route: Route) -> None:
        self._paddings.append(Padding(route, self._loop))
        route.wrap("padding", self._paddings[-1], self._patches)

    def _fresh_iterators(self) -> Waste | None:
        passes, tracked = self._loop.backward_passes, self._loop.loader
        if tracked is None or self._iterators < _FEWEST_ITERATORS:
            return None
        taken = passes / (self._iterators + 1)
        if taken > _MOST_PASSES_PER_ITERATOR or (tracked.batches or 0) < _EPOCH_OVER_TAKEN * taken:
            return None
        return Waste("fresh_iterator", self._iterator_site)

    def _launch_blocking(self) -> Waste | None:
        if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1" and self._loop.device.has_events:
            return Waste("launch_blocking", None)
        return None
