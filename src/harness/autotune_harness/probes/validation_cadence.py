"""Works out how often a script validates, from where in its training it was seen to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch.utils.data import RandomSampler

# `if step % N == 0` also validates at once, which says nothing of N. A framework reads ahead.
_FIRST_STEPS = 2


@dataclass
class Position:
    """How far the training has come."""

    steps: int
    epochs: int
    ends_epoch: bool
    # The epochs were being cut short.
    short: bool


def of(rounds: list[Position], finished_epochs: int = 0) -> dict[str, Any]:
    """The `Cadence` of `src/protocol/probe.rs`, from one round of validation or more."""
    first, last, gaps = rounds[0], rounds[-1], len(rounds) - 1
    if all(each.ends_epoch for each in rounds):
        apart = [later.epochs - earlier.epochs for earlier, later in zip(rounds, rounds[1:])]
        # The last gap may be to a final test.
        if apart:
            return {"kind": "every", "epochs": max(apart)}
        return {"kind": "after", "epochs": max(first.epochs, finished_epochs)}
    if last.short or last.steps <= _FIRST_STEPS:
        return {"kind": "within_epochs"}
    steps = (last.steps - first.steps) / gaps if gaps else first.steps
    return {"kind": "every_steps", "steps": max(round(steps), 1)}


def is_shuffled(loader: Any) -> bool:
    return isinstance(getattr(loader, "sampler", None), RandomSampler)
