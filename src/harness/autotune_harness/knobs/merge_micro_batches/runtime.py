"""Whether a model runs once for all the micro-batches of an update."""

from __future__ import annotations

from typing import Any

from ...base.monkey_patches import MonkeyPatches
from ...loop.route import Route
from ...protocol.inspection import Waste
from ...standalone import merged_micro_batches
from ..fix import Fix, copies_of
from .detector import SmallMicroBatches


class MergeMicroBatches(Fix):
    _detector: SmallMicroBatches | None = None

    def watch(self, patches: MonkeyPatches) -> None:
        self._detector = SmallMicroBatches(self.loop, patches)

    def apply(self, value: bool, patches: MonkeyPatches) -> None:
        def merge(route: Route) -> None:
            merged_micro_batches.merge_micro_batches(route.uncompiled)
            patches.on_undo_of(route.uncompiled, "the model's calls", _stop_merging)

        if value:
            self.loop.models.for_each(merge, patches)

    def read(self) -> bool:
        mergers = copies_of(merged_micro_batches, "MICRO_BATCH_MERGERS")
        return any(merger.is_active for known in mergers for _, merger in known.items())

    def detect(self, waits_for_data: bool) -> Waste | None:
        if self._detector is None or self.read():
            return None
        return self._detector.detect(self.name)

    def evidence(self) -> Any:
        return self._detector.gaining_models if self._detector else []


def _stop_merging(model: Any) -> None:
    if merger := merged_micro_batches.MICRO_BATCH_MERGERS.pop(model):
        merger.stop()
