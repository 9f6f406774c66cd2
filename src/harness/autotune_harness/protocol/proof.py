"""The plan for one side of the proof, and its report. `src/protocol/proof.rs` explains them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .message import Config, Message


@dataclass
class Span:
    warm_up: int
    lap: int
    laps: int
    batches: int

    @property
    def timed_until(self) -> int:
        return self.warm_up + self.lap * self.laps


@dataclass
class Plan:
    training: Span
    first_laps: int
    others: Span
    timed_steps: int
    short_epoch: int
    whole_steps: int
    uncut_steps: int
    checked_passes: int
    checks_per_doubling: int
    repeats_samples: bool
    hurry_s: float
    least_steps: int
    validation: Config

    @staticmethod
    def of(fields: dict[str, Any]) -> Plan:
        spans = {name: Span(**fields[name]) for name in ("training", "others")}
        return Plan(**{**fields, **spans})


@dataclass
class TimedPass:
    span: Span
    first_step: int
    batches: int | None
    real_batches: int = 0
    samples: int = 0
    seconds: float = 0.0
    laps_s: list[float] = field(default_factory=list)


@dataclass
class Passes:
    loader: str | None
    trains: bool
    timed: list[TimedPass]
    count: int
    batches: int | None
    given_batches: int
    cached_share: float | None


@dataclass
class Sketch:
    size: int
    norm: float
    sums: list[float]


@dataclass
class Batch:
    loader: str
    step: int
    checksum: int
    form: str
    mean: float | None
    deviation: float | None
    pictures: list[Sketch]
    checksum_of_rest: int


@dataclass
class FirstUpdate:
    weights: Sketch | None = None
    inputs: Sketch | None = None
    outputs: Sketch | None = None
    gradients: Sketch | None = None


@dataclass
class MemoryLevel:
    step: int
    host_bytes: int
    gpu_bytes: int


class SpanTimed(Message):
    """A pass has been timed, and its workers are still running."""


class Side(Message):
    ending: str
    error: str | None
    steps: int
    broke_off: bool
    elapsed_s: float
    between_s: float
    after_s: float
    passes: list[Passes]
    batches: list[Batch]
    recipe: dict[str, str]
    learning_rates: list[float]
    first_update: FirstUpdate
    memory: list[MemoryLevel]
    queue_bytes: int
    ended_fixes: dict[str, str]
