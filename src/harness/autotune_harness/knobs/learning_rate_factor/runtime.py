"""The factor on the learning rate that `verify --quality` tries with another batch size."""

from __future__ import annotations

import math

from ...base.monkey_patches import MonkeyPatches
from ...protocol.trial import Ready
from ...standalone import scaled_learning
from ..fix import copies_of
from ..knob import Knob


class LearningRateFactor(Knob):
    def apply(self, value: float, patches: MonkeyPatches) -> None:
        scaled_learning.scale_learning_rate(value, patches)

    def read(self) -> float | None:
        known = copies_of(scaled_learning, "LEARNING_RATE_FACTORS")
        factors = [factor for each in known for factor in each]
        return math.prod(factors) if factors else None

    def add_details(self, ready: Ready) -> None:
        rates = (each.defaults.get("lr") for each in self.loop.optimizers)
        if (rate := next(rates, None)) is not None:
            ready.learning_rate = float(rate) * (self.read() or 1)
