"""Gathers the facts of `src/trial/inspection.rs`, the costly ones once the timing is over."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.utils.data import BatchSampler

from . import loading, nested, spawning
from .feed import Feed
from .loaders import length, samplers
from .optimizers import Optimizers
from .patching import Call
from .reads import Reads
from .report import Reporter
from .timeline import Timeline

_SHAPED_CALLS = 64
# A GAN's second optimizer shows its habit only after both have stepped.
_CHECKED_UPDATES = 3
_CHECKED_GRADIENTS = 16


class _Shapes:
    """Notes the largest input of a model's first calls: labels and boxes may vary harmlessly."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.seen: list[tuple[int, ...]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.seen) < _SHAPED_CALLS and torch.is_grad_enabled():
            largest = max(nested.tensors((args, kwargs)), key=torch.numel, default=None)
            self.seen.append(() if largest is None else tuple(largest.shape))
        return self._call(*args, **kwargs)

    def describe(self) -> dict[str, Any]:
        distinct = list(dict.fromkeys(self.seen))
        examples = ["x".join(map(str, shape)) for shape in distinct[:2]]
        return {"calls": len(self.seen), "distinct": len(distinct), "examples": examples}


class Inspector:
    """Does nothing in a trial that is not to be inspected."""

    def __init__(self, reporter: Reporter, optimizers: Optimizers, timeline: Timeline) -> None:
        self._timeline = timeline
        self._reporter, self._optimizers = reporter, optimizers
        self._active = bool(reporter.start.get("inspect"))
        self._facts: dict[str, Any] = {}
        self._shapes: list[_Shapes] = []
        self._reads: Reads | None = None
        self._entry: spawning.Entry | None = None
        self._updates = 0
        self._just_updated = False
        self._trained = False

    def adopt(self, model: nn.Module, call: Call) -> Call:
        if not self._active:
            return call
        for part in model.modules():
            if isinstance(part, _BatchNorm) and part.training:
                self._facts["batch_norm"] = True
            if isinstance(part, _ConvNd):
                self._facts["convolutions"] = True
        self._shapes.append(_Shapes(call))
        return self._shapes[-1]

    def updated(self) -> None:
        if self._active and self._updates < _CHECKED_UPDATES:
            self._entry = self._entry or spawning.entry()
            self._updates += 1
            self._just_updated = "zeroed_gradient_bytes" not in self._facts

    def before_backward(self) -> None:
        self._trained = True
        if not self._just_updated:
            return
        self._just_updated = False
        for optimizer in self._optimizers:
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            gradients = nested.tensors([weight.grad for weight in weights])
            if gradients:
                checked = gradients[-_CHECKED_GRADIENTS:]
                used = [each.any().to(checked[0].device, non_blocking=True) for each in checked]
                note = functools.partial(
                    self._note_gradients, sum(each.nbytes for each in gradients)
                )
                self._timeline.read(torch.stack(used).any(), note)

    def _note_gradients(self, size_bytes: int, any_used: float) -> None:
        if not any_used:
            self._facts["zeroed_gradient_bytes"] = size_bytes

    def between_steps(self, feed: Feed | None, device: torch.device) -> None:
        order = self._reporter.inspect
        if order is None:
            return
        if order["reads"] and self._reads is None:
            self._reads = Reads(device)
        # Asking a loader that has run out is no step.
        elif self._reads is None or (self._trained and self._reads.end_step()):
            self.report(feed)
        self._trained = False

    def report(self, feed: Feed | None) -> None:
        if not self._active:
            return
        self._active, self._reporter.inspect = False, None
        facts = dict(self._facts)
        facts["reads"] = self._reads.stop() if self._reads else []
        shapes = (each.describe() for each in self._shapes)
        facts["shapes"] = max(shapes, key=lambda each: each["distinct"], default=None)
        facts["wants_determinism"] = bool(
            torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic
        )
        if feed is not None and feed.origin is not None:
            # This runs the script's own code, which may well work in a loader's worker only.
            with contextlib.suppress(Exception):
                facts["batched_samples"] = _batched_samples(feed.loader)
                facts.update(spawning.obstacles(feed.loader, self._entry))
            with contextlib.suppress(Exception):
                facts["loading"] = loading.profile(feed)
        self._reporter.inspection(facts)


def _batched_samples(loader: Any) -> int | None:
    for sampler in samplers(loader.batch_sampler):
        if type(sampler) is BatchSampler and not sampler.drop_last:
            return length(sampler.sampler)
    return None
