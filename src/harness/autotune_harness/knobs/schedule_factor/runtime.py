"""The steps that a scheduler goes in each update, which `verify --quality` sets for another batch
size if the schedule counts updates."""

from __future__ import annotations

from ...base.monkey_patches import MonkeyPatches
from ...standalone import scaled_learning
from ..fix import copies_of
from ..knob import Knob


class ScheduleFactor(Knob):
    def apply(self, value: float, patches: MonkeyPatches) -> None:
        scaled_learning.speed_up_schedule(value, patches)

    def read(self) -> float | None:
        known = copies_of(scaled_learning, "SCHEDULE_FACTORS")
        return next((factor for each in known for factor in each), None)
