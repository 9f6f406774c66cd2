"""Splits the steps of a probe into copy, forward, backward, waiting for ranks and optimizer."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol

import torch

from . import nested, ranks
from .feed import Feed
from .iterators import Observer
from .job import Job, Listener
from .patching import Call, precede, wrap_operator
from .report import Reporter
from .timeline import Intervals

_HOLD_S = 0.02
# The last is how DDP shares buffers before a forward pass.
_COLLECTIVES = (
    "all_reduce",
    "all_gather",
    "reduce",
    "barrier",
    "broadcast",
    "_broadcast_coalesced",
)


class Stopwatch:
    """`now` gives the time at which the device has done all that it was given so far, so that
    work counts for the phase that issued it."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._since: float | None = None
        # What was taken out of the running lap.
        self._excluded: Intervals = []
        # Keyed as `Phases` in `src/trial/protocol.rs`.
        self.laps: defaultdict[str, Intervals] = defaultdict(list)
        os.register_at_fork(after_in_child=self.stop)

    def start(self) -> None:
        self._since, self._excluded = self._now(), []

    def stop(self) -> None:
        """Drops the time since the last lap."""
        self._since = None

    def lap(self, phase: str) -> None:
        if self._since is not None:
            now = self._now()
            self.laps[phase] += [(self._since, now), *self._excluded]
            self._since, self._excluded = now, []

    def copy(self, original: Call, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        """Takes a copy from the host to a device out of the phase in which it happens."""
        if torch.compiler.is_compiling() or self._since is None or not tensor.is_cpu:
            return original(tensor, *args, **kwargs)
        began = self._now()
        result = original(tensor, *args, **kwargs)
        if not result.is_cpu:
            self._set_aside("copy_s", began)
        return result

    def collective(self, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        """The same for a call that waits for the other ranks."""
        if torch.compiler.is_compiling() or self._since is None or kwargs.get("async_op"):
            return original(*args, **kwargs)
        began = self._now()
        result = original(*args, **kwargs)
        self._set_aside("sync_s", began)
        return result

    def _set_aside(self, phase: str, began: float) -> None:
        # A tensor subclass calls the same function again, and the inner call has been counted.
        if self._since is not None and not (self._excluded and self._excluded[-1][1] >= began):
            ended = self._now()
            self.laps[phase].append((began, ended))
            self._excluded.append((ended, began))


class Trial(Observer, Protocol):
    """A listener that also observes the loaders."""

    def backward(self, loss: torch.Tensor | None) -> None: ...

    def update(self) -> None: ...

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any: ...


class PhaseProbe(Listener):
    """Times each phase of a step, then passes the loop's events on to the trial.

    That slows a GPU's short steps down, so it is done there only if `on_any_device` says that the
    trial's rate does not matter.
    """

    def __init__(self, trial: Trial, job: Job, reporter: Reporter, on_any_device: bool) -> None:
        self._trial, self._job, self._reporter = trial, job, reporter
        self._on_any_device = on_any_device
        self._watch = Stopwatch(self._now)
        self._sent_at = 0.0
        self._hears_ranks = self._synchronising = False
        if on_any_device:
            wrap_operator(torch.Tensor, "to", self._watch.copy)
            wrap_operator(torch.Tensor, "cuda", self._watch.copy)

    def restart(self, feed: Feed, loader: Any, build: Call) -> None:
        self._watch.stop()
        self._trial.restart(feed, loader, build)

    def fetch(self, feed: Feed, iterator: Any, take: Call) -> Any:
        trains = feed.origin is self._job.loaders.training
        if trains:
            self._watch.lap("other_s")
        self._watch.stop()
        batch = self._trial.fetch(feed, iterator, take)
        if trains:
            self._start()
        return batch

    def stopped(self, feed: Feed, began: float) -> None:
        self._trial.stopped(feed, began)

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if self._job.loaders.training is None:
            self._watch.stop()
        return self._trial.evaluate(call, *args, **kwargs)

    def before_backward(self) -> None:
        self._watch.lap("forward_s")

    def backward(self, loss: torch.Tensor | None) -> None:
        self._watch.lap("sync_s" if self._synchronising else "backward_s")
        self._synchronising = False
        if not self._hears_ranks and ranks.count() > 1:
            self._hears_ranks = True
            precede(torch.autograd, "backward", self._await_gradients)
            for name in _COLLECTIVES:
                wrap_operator(torch.distributed, name, self._watch.collective)
        self._trial.backward(loss)
        if not self._job.optimizers:
            self._end_update()

    def update(self) -> None:
        self._watch.lap("optimizer_s")
        self._trial.update()
        self._end_update()

    def _now(self) -> float:
        if self._job.needs_waiting_for:
            self._job.wait_for_device()
        return self._job.timeline.mark()

    def _await_gradients(self, *arguments: Any) -> None:
        """DDP waits for the other ranks in a callback at the end of the pass. One that is queued
        from the loss runs just before it."""
        if not torch.compiler.is_compiling():
            engine = torch.autograd.Variable._execution_engine
            for loss in nested.tensors(arguments[:1])[:1]:
                loss.register_hook(lambda _: engine.queue_callback(self._gradients_are_ready))

    def _gradients_are_ready(self) -> None:
        self._watch.lap("backward_s")
        self._synchronising = True

    def _start(self) -> None:
        if self._on_any_device or self._job.device.type == "cpu":
            self._watch.start()

    def _end_update(self) -> None:
        if self._watch.laps and perf_counter() - self._sent_at >= _HOLD_S:
            self._reporter.phases(dict(self._watch.laps))
            self._watch.laps.clear()
            self._sent_at = perf_counter()
        self._start()
