"""Adds up the losses of a round of validation, each weighted by its samples."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import torch

from ..protocol.quality import ValidationLoss
from .traced import Trace


class Position(NamedTuple):
    """How far training has come."""

    samples: int
    seconds: float


class _Loss(NamedTuple):
    trace: Trace
    is_as_in_training: bool
    position: Position


class Round:
    """The numbers that were computed since the last training step."""

    def __init__(self) -> None:
        self._losses: list[_Loss] = []

    def add(self, trace: Trace, is_as_in_training: bool, position: Position) -> None:
        self._losses.append(_Loss(trace, is_as_in_training, position))

    def close(self) -> list[ValidationLoss]:
        """One loss for each pass over some data. The loss that training uses comes before any other
        of torch's loss functions."""
        passes = defaultdict[tuple[str, int], list[_Loss]](list)
        for entry in self._losses:
            if not any(call.has_trained for call in entry.trace.calls):
                call = min(entry.trace.calls, key=lambda each: each.source)
                passes[call.source, call.pass_number].append(entry)
        self._losses = []
        found = []
        for (source, _), entries in passes.items():
            wanted = max(entries, key=lambda entry: entry.is_as_in_training).trace.expression
            traces = [trace for trace, *_ in entries if trace.expression == wanted]
            samples = sum(trace.samples for trace in traces)
            size = next(iter(traces[0].calls)).image_size
            loss = sum(map(total_of, traces)) / samples
            found.append(ValidationLoss(source, *entries[-1].position, loss, samples, size))
        return found


def total_of(trace: Trace) -> float:
    """The loss of all its samples together."""
    assert isinstance(trace.number, torch.Tensor)
    return float(trace.number) * (1 if trace.is_sum else trace.samples)
