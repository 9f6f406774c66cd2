"""Whether the backward pass recomputes activations even where memory would hold them."""

from __future__ import annotations

from collections import defaultdict
from statistics import median
from time import perf_counter
from typing import Any

from ...base import callsites
from ...base.monkey_patches import Call, MonkeyPatches
from ...protocol.inspection import Waste
from ...standalone import needless_checkpoints
from ...standalone.needless_checkpoints import CheckpointSkipper, is_recomputing, wrap_checkpoint
from ..fix import Fix, copies_of

_TIMED_PASSES = 64


class GradientCheckpointing(Fix):
    plain_values = (False, True)
    _watcher: CheckpointSkipper | None = None

    def watch(self, patches: MonkeyPatches) -> None:
        if _skippers():
            return
        # The time of each outermost recomputation, by the number of its backward pass.
        self._seconds: defaultdict[int, list[float]] = defaultdict(list)
        self._site: str | None = None
        wrap_checkpoint(self._time_recomputing, patches)
        self._watcher = CheckpointSkipper(patches, only_watches=True)

    def apply(self, value: bool, patches: MonkeyPatches) -> None:
        if not value and not _skippers():
            needless_checkpoints.CHECKPOINT_SKIPPERS.append(CheckpointSkipper(patches))
            patches.on_undo("the checkpoints", needless_checkpoints.CHECKPOINT_SKIPPERS.clear)

    def read(self) -> bool:
        """True stands for the script's own choice, which may be to have no checkpoints."""
        regions = [region for each in _skippers() for region in each.regions.values()]
        return all(each.obstacle for each in regions) if regions else not _skippers()

    def obstacle(self) -> str | None:
        if self._watcher is None or self._watcher.regions:
            return None
        return "the script has no checkpoint that could be left out"

    def detect(self, waits_for_data: bool) -> Waste | None:
        if self._watcher is None or not self._watcher.regions or not self._seconds:
            return None
        regions, passes = list(self._watcher.regions.values()), list(self._seconds.values())
        count = len(passes[0])
        detail = "a part of the model" if count == 1 else f"{count} parts of the model"
        # The host's clock does not show what a GPU takes.
        step_s = median(map(sum, passes)) if self.loop.device.is_synchronous else None
        waste = Waste(self.name, self._site, step_s, detail)
        harmless = [each for each in regions if each.obstacle is None]
        if not harmless:
            waste.obstacle = regions[0].obstacle
            return waste
        # Checkpointing that the memory calls for is no waste.
        kept_bytes = sum(each.kept_bytes for each in harmless)
        return waste if kept_bytes <= max(each.left_bytes for each in harmless) else None

    def _time_recomputing(
        self, original: Call, /, function: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if function is None or is_recomputing() or self.loop.backward_passes >= _TIMED_PASSES:
            return original(function, *args, **kwargs)
        if self._site is None and (frame := next(callsites.own_frames(), None)):
            self._site = callsites.place(frame.f_code.co_filename, frame.f_lineno)

        def timed(*args: Any, **kwargs: Any) -> Any:
            began = perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                if is_recomputing():
                    self._seconds[self.loop.backward_passes].append(perf_counter() - began)

        return original(timed, *args, **kwargs)


def _skippers() -> list[CheckpointSkipper]:
    return [one for each in copies_of(needless_checkpoints, "CHECKPOINT_SKIPPERS") for one in each]
