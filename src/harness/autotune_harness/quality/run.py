"""Lets the script train as it would by itself, and reports its validation loss on the way."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import nn

from ..base import callsites
from ..base.monkey_patches import Call, MonkeyPatches
from ..files.filetime import mark_time
from ..hurry import ending
from ..knobs.active import ActiveKnobs
from ..loop.hooks import LoopHooks
from ..loop.iterators import Iterators
from ..loop.listener import Listener
from ..loop.loaders import length
from ..loop.tracked_loader import AnnouncingLoader, TrackedLoader
from ..protocol.quality import HELD_OUT_SOURCE, Learning, Traits, ValidationLoss
from ..protocol.trial import Failed
from ..reporting.reporter import Reporter
from ..standalone.generators import SavedGenerators
from . import seeds
from .held_out import HeldOut
from .learning_rates import LearningRates
from .outputs import OutputTracer
from .rounds import Position, Round, total_of
from .traced import ModelCall, Trace, Traced

# Progress is sent once the samples have grown by this factor, or after this time.
_REPORTED_GROWTH, _LONGEST_SILENCE_S = 1.03, 1.0


class Batch(NamedTuple):
    samples: int
    is_held_out: bool


class QualityRun(Listener):
    def __init__(
        self,
        loop: LoopHooks,
        reporter: Reporter,
        knobs: ActiveKnobs,
        on_start: Callable[[float], None],
        patches: MonkeyPatches,
    ) -> None:
        start, plan = reporter.start, reporter.start.quality or {}
        self._loop, self._reporter, self._knobs, self._on_start = loop, reporter, knobs, on_start
        self._seed = plan["seed"]
        self._is_seeded = self._has_begun = self._has_updated = self._is_ready = False
        held_out = plan["held_out"]
        self._held_out = HeldOut(loop, **held_out, patches=patches) if held_out else None
        self._rates, self._round, self._traits = LearningRates(loop, patches), Round(), Traits()
        self._tracer = OutputTracer(loop, self._describe, patches)
        self._began_at, self._began_s = mark_time(), perf_counter()
        self._samples, self._reported = 0, Position(0, 0.0)
        # The batches that were fetched and not yet trained on, since frameworks read ahead.
        self._batches: deque[Batch] = deque()
        self._batch, self._iterator_id = Batch(start.batch_size or 1, False), 0
        # The loader that has given the latest batch since the last training step, and its batches.
        self._fed_by: TrackedLoader | None = None
        self._passes = self._validated_batches = 0
        self._training_expression: int | None = None
        loop.subscribe(self, patches)
        ending.on_error(reporter, patches)
        patches.at_exit(lambda: self._report(self._close_round(), has_ended=True))
        self.iterators = Iterators(
            loop,
            self,
            lambda origin: AnnouncingLoader(origin, start.batch_size, self._begin_epoch),
            patches,
        )

    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        self._passes += 1
        if self._trains_on(tracked):
            self._batches.clear()
            self._loop.loader, self._loop.loaders.training = tracked, tracked.origin
            if not self._loop.backward_passes:
                self._began_at, self._began_s = mark_time(), perf_counter()
            if self._loop.optimizers:
                self._reseed(loader)
        self._before_the_model(build)

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        batch = self._before_the_model(take, iterator)
        self._fed_by = tracked
        if not self._trains_on(tracked):
            self._tracer.watch()
            return batch
        is_held_out = HeldOut.has_given(iterator)
        if id(iterator) != self._iterator_id:
            self._batches.clear()
        self._iterator_id = id(iterator)
        self._batches.append(Batch(tracked.count(iterator, batch), is_held_out))
        if is_held_out:
            self._tracer.watch()
        return batch

    def after_backward(self, loss: torch.Tensor | None) -> None:
        passes, is_held_out = self._loop.backward_passes, self._is_held_out
        self._batch = self._batches.popleft() if self._batches else self._batch
        self._samples += self._batch.samples
        trace = loss.history if type(loss) is Traced else None
        if trace is not None and trace.number is not None:
            self._note_training_loss(trace, is_held_out)
        if passes == 1:
            self._on_start(self._began_at)
        # Some knobs take effect only in an update.
        if self._has_updated and not self._is_ready:
            self._is_ready = True
            self._reporter.ready(self._knobs.read_back())
        losses = [] if is_held_out else self._close_round()
        self._fed_by = None
        if self._held_out is not None:
            self._held_out.is_running = False
        if is_held_out or any(each.is_held_out for each in self._batches):
            self._tracer.watch()
        else:
            self._tracer.stop_watching()
        samples, seconds = self._position
        is_due = samples >= _REPORTED_GROWTH * self._reported.samples
        if losses or is_due or seconds > self._reported.seconds + _LONGEST_SILENCE_S:
            self._report(losses)

    def after_update(self, optimizer: Any) -> None:
        self._has_updated = True

    @property
    def _position(self) -> Position:
        return Position(self._samples, perf_counter() - self._began_s)

    @property
    def _is_held_out(self) -> bool:
        """Of the running step. A script may make several passes on one batch."""
        return (self._batches[0] if self._batches else self._batch).is_held_out

    def _trains_on(self, tracked: TrackedLoader) -> bool:
        return tracked.origin is not None and self._loop.loaders.is_training(tracked.origin)

    def _begin_epoch(self, tracked: TrackedLoader, loader: Any, iterator: Any) -> None:
        if self._held_out is None or not self._trains_on(tracked):
            return
        if tracked.streams or not tracked.batches or not loader._auto_collation:
            why = "its loader does not pick samples by index, so none can be held out"
            self._reporter.fail(Failed("unsupported", why))
        self._held_out.begin_epoch(iterator, loader, tracked.batches or 0)

    def _before_the_model(self, load: Call, *args: Any) -> Any:
        """A look at a batch before the model is built must not change the model's weights."""
        if self._loop.optimizers or self._loop.backward_passes:
            return load(*args)
        with SavedGenerators():
            return load(*args)

    def _reseed(self, loader: Any) -> None:
        if self._seed and not self._is_seeded:
            self._is_seeded = True
            seeds.reseed(self._seed, loader)

    def _describe(
        self, module: nn.Module, is_evaluated: bool, samples: int, image_size: int | None
    ) -> ModelCall | None:
        call, may_train = ModelCall(self._note_number, samples, image_size), torch.is_grad_enabled()
        if may_train and not self._has_begun:
            self._begin_training()
        if may_train and self._held_out is not None and self._is_held_out:
            self._held_out.begin_step(module)
            return call
        if not self._loop.backward_passes:
            return call if may_train else None
        if not is_evaluated or self._is_on_training_data():
            return None
        data = self._fed_by and length(self._fed_by.loader.dataset)
        self._validated_batches += self._fed_by is not None
        call.source, call.pass_number = f"{callsites.fingerprint()}-{data}", self._passes
        return call

    def _begin_training(self) -> None:
        self._has_begun = True
        self._reseed(None)
        if self._seed:
            seeds.disturb(self._seed, self._loop.optimizers.weights())
        if self._loop.loader is None:
            self._began_at, self._began_s = mark_time(), perf_counter()

    def _is_on_training_data(self) -> bool:
        """Two samplers may also split one data set."""
        if self._fed_by is None or self._loop.loader is None:
            return False
        own, other = self._loop.loader.loader, self._fed_by.loader
        sizes = (length(getattr(each, "sampler", None)) for each in (own, other))
        return own.dataset is other.dataset and len(set(sizes)) == 1

    def _note_number(self, trace: Trace) -> None:
        is_as_in_training = trace.expression == self._training_expression
        if (is_as_in_training or trace.loss_name) and any(call.source for call in trace.calls):
            self._round.add(trace, is_as_in_training, self._position)

    def _note_training_loss(self, trace: Trace, is_held_out: bool) -> None:
        if self._loop.backward_passes == 1:
            first = total_of(trace) / trace.samples
            self._training_expression = trace.expression
            self._traits.first_loss = first if math.isfinite(first) else None
        for call in trace.calls:
            call.has_trained = True
        if is_held_out:
            size = next(iter(trace.calls)).image_size
            call = ModelCall(self._note_number, self._batch.samples, size, HELD_OUT_SOURCE)
            self._round.add(trace._replace(calls=frozenset([call])), True, self._position)

    def _close_round(self) -> list[ValidationLoss]:
        losses = self._round.close()
        # One batch of another loader may be a part of the training step.
        self._traits.validates_without_loss |= self._validated_batches > 2 and not losses
        self._validated_batches = 0
        finite = [each for each in losses if math.isfinite(each.loss)]
        if finite != losses and not all(
            x.isfinite().all() for x in self._loop.optimizers.weights()
        ):
            self._reporter.fail(Failed("diverged", "its weights are no longer finite"))
        return finite

    def _report(self, losses: list[ValidationLoss], has_ended: bool = False) -> None:
        self._reported, rate = self._position, self._rates.latest
        if self._reporter.leads and self._loop.backward_passes:
            self._rates.describe(self._traits)
            rate = None if rate is None else float(rate)
            self._reporter.send(Learning(*self._reported, rate, losses, self._traits, has_ended))
