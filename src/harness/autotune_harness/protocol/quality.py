"""What a run of `verify --quality` reports. `src/protocol/quality.rs` explains the fields."""

from __future__ import annotations

from dataclasses import dataclass

from .message import Message

HELD_OUT_SOURCE = "held out"


@dataclass
class ValidationLoss:
    source: str
    trained_samples: int
    seconds: float
    loss: float
    samples: int
    image_size: int | None


@dataclass
class Traits:
    first_loss: float | None = None
    uses_sgd: bool = False
    schedules_each_update: bool = False
    has_proportional_rates: bool = False
    validates_without_loss: bool = False


class Learning(Message):
    samples: int
    seconds: float
    learning_rate: float | None
    losses: list[ValidationLoss]
    traits: Traits
    has_ended: bool
