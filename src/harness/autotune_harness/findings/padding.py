"""Notices model inputs that are mostly padding, and times the model without it."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter
from types import FrameType
from typing import Any

import torch

from ..base import callsites
from ..base.line_tracer import LineTracer
from ..base.monkey_patches import Call
from ..loop.hooks import LoopHooks
from ..loop.route import Route
from ..protocol.inspection import Waste
from ..pytorch import tensors

_KEPT_CALLS, _MOST_ELEMENTS = 3, 1 << 24
_SHORTEST_LENGTH = 32
_MOST_USED_SHARE = 0.7
_TIMINGS = 2


class Padding:
    """Wraps a model's calls, and keeps the first inputs. Their second dimension is the length."""

    def __init__(self, route: Route, loop: LoopHooks) -> None:
        self._route, self._loop = route, loop
        self._inputs: list[Any] = []

    def __call__(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if len(self._inputs) < _KEPT_CALLS and torch.is_grad_enabled():
            found = tensors.dense((args, kwargs))
            is_small = sum(each.numel() for each in found) <= _MOST_ELEMENTS
            keeps = is_small and any(map(_is_sequences, found))
            self._inputs.append(tensors.convert((args, kwargs), _copy) if keeps else ())
        return call(*args, **kwargs)

    def detect(self) -> Waste | None:
        """Calls the model, which may refuse shorter inputs with any error."""
        sequences = [list(filter(_is_sequences, tensors.dense(each))) for each in self._inputs]
        lengths = {each.shape[1] for inputs in sequences for each in inputs[:1]}
        if len(lengths) != 1 or not all(sequences):
            return None
        length, used = lengths.pop(), [_used_length(inputs[0]) for inputs in sequences]
        if sum(used) > _MOST_USED_SHARE * length * len(used):
            return None

        def trim(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[:, : used[0]].contiguous() if tensor.shape[1:2] == (length,) else tensor

        trimmed_s = self._forward_s(tensors.convert(self._inputs[0], trim))
        saved = 1 - trimmed_s / self._forward_s(self._inputs[0])
        detail = f"a length of {length}, of which the longest sample in a batch uses {max(used)}"
        return Waste("padding", self._site(length), detail=detail, model_share=saved)

    def _forward_s(self, inputs: Any) -> float:
        times = []
        for _ in range(_TIMINGS):
            began = self._now()
            with torch.enable_grad():
                self._route.uncompiled._call_impl(*inputs[0], **inputs[1])
            times.append(self._now() - began)
        return min(times)

    def _now(self) -> float:
        self._loop.device.synchronize()
        return perf_counter()

    def _site(self, length: int) -> str | None:
        """The first of the user's loading lines after which a variable has that length."""
        tracked, tracer = self._loop.loader, _LengthTracer(length)
        if tracked is None or tracked.origin is None or tracked.streams:
            return None
        tracer.start()
        try:
            tracked.loader.collate_fn([tracked.loader.dataset[index] for index in range(2)])
        finally:
            tracer.stop()
        return tracer.site or tracked.origin.site


class _LengthTracer(LineTracer):
    def __init__(self, length: int) -> None:
        self._length = length
        self._previous: dict[FrameType, int] = {}
        self.site: str | None = None

    def on_event(self, frame: FrameType, event: str, value: Any) -> None:
        if frame in self._previous and self._length in _lengths([value, *frame.f_locals.values()]):
            self.site = callsites.place(frame.f_code.co_filename, self._previous[frame])
            self.stop()
        elif event == "line":
            self._previous[frame] = frame.f_lineno


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone()


def _is_sequences(tensor: torch.Tensor) -> bool:
    return tensor.dim() in (2, 3) and tensor.shape[1] >= _SHORTEST_LENGTH


def _used_length(sequences: torch.Tensor) -> int:
    """The length up to the last position at which any sample differs from the very last value."""
    differs = (sequences != sequences.flatten()[-1]).transpose(0, 1).flatten(1).any(1)
    return int(differs.nonzero().max()) + 1 if differs.any() else sequences.shape[1]


def _lengths(values: list[Any]) -> Iterator[int]:
    for value in values:
        if type(value) is int:
            yield value
        for each in tensors.dense(value):
            yield from each.shape[:2]
