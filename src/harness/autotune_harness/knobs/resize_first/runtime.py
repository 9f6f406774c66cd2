"""Whether pictures are resized before the augmentations that the script applies first."""

from __future__ import annotations

import functools
from typing import Any

from ...base.monkey_patches import Call, MonkeyPatches
from ...datasets.forking import in_worker
from ...loop.iterators import KINDS
from ...protocol.inspection import Waste
from ...standalone.early_resize import reorderings, resizes_first
from ..fix import Fix
from ..loader_knob import LoaderKnob
from . import detector


class ResizeFirst(Fix, LoaderKnob):
    def apply(self, value: bool, patches: MonkeyPatches) -> None:
        for kind in KINDS if value else ():
            patches.wrap(kind, "__init__", functools.partial(self._start, patches))

    def read(self) -> bool:
        return resizes_first(self.loader.loader)

    def obstacle(self) -> str | None:
        return None

    def detect(self, waits_for_data: bool) -> Waste | None:
        tracked = self.loader
        if tracked.origin is None or not waits_for_data or not reorderings(tracked.loader):
            return None
        saving = in_worker(tracked.loader, functools.partial(detector.check, tracked.loader))
        if saving is None:
            return None
        step_s = saving.saved_s * (tracked.batch_size or 1)
        return Waste(self.name, tracked.origin.site, step_s, saving.description, saving.obstacle)

    def _start(self, patches: MonkeyPatches, original: Call, iterator: Any, /, loader: Any) -> None:
        origin = self.loop.loaders.origin(loader)
        if origin and self.loop.loaders.has_training_key(loader, origin):
            for reordering in reorderings(loader):
                restore = functools.partial(_restore, dict(vars(reordering.compose)))
                patches.on_undo_of(reordering.compose, "the order of the transforms", restore)
                reordering.apply()
        original(iterator, loader)


def _restore(fields: dict[str, Any], compose: Any) -> None:
    vars(compose).clear()
    vars(compose).update(fields)
