"""The line probe: times the user's own lines in the training loop and in the loader's workers."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pickle
import socket
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import _DatasetKind, get_worker_info

from ..base import callsites
from ..base.line_tracer import untraced
from ..base.monkey_patches import Call, MonkeyPatches
from ..findings import array_lists
from ..findings.weight_averages import WeightAverages
from ..loop.hooks import LoopHooks
from ..loop.iterators import LoaderObserver
from ..loop.listener import Listener
from ..loop.route import Route
from ..loop.tracked_loader import TrackedLoader
from ..protocol.profile import Component
from ..pytorch import compiler
from ..reporting.reporter import Reporter
from .line_callees import LOADER, MODEL, OTHER, VALIDATION, Callees
from .line_faults import LineFaults
from .line_profile import TracedSteps
from .line_spans import Overhead, Place, Span, SpanTracer
from .line_totals import BACKWARD, LineTotals

_SEND_EVERY_S = 0.1
# A worker's message has the totals of one batch, and so many of its intervals.
_LARGEST_MESSAGE_BYTES, _INTERVALS_OF_A_BATCH = 1 << 17, 300
_NEVER = 1 << 30
# The first traced steps are also watched for faults, which slows them down.
_WATCHED_STEPS = 2


class LineProbe(Listener):
    """Traces from the first update on, and passes the loaders' events on to the trial."""

    def __init__(
        self, trial: LoaderObserver, loop: LoopHooks, reporter: Reporter, patches: MonkeyPatches
    ) -> None:
        self._trial, self._loop, self._reporter = trial, loop, reporter
        self._callees, self._faults = Callees(), LineFaults()
        self._tracer = SpanTracer(self._now, OTHER, self._callees, self._faults.look_at_loop)
        self._overhead = Overhead.measure()
        self._watched, self._later = TracedSteps(), TracedSteps()
        self._updates, self._sent_at, self._pid = 0, 0.0, os.getpid()
        self._watches = patches.part("the watch for faults")
        self._averages = WeightAverages(self._place_outside_updates)
        patches.on_undo("a mode for torch's functions", self._averages.stop)
        patches.after_fork(self._stop_watching)
        self._starts_workers = self._fetched = False
        # By the id of each model, whether it was in training mode in the latest backward pass.
        self._modes: dict[int, bool] = {}
        self._receiver, self._sender = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for end in (self._receiver, self._sender):
            end.setblocking(False)
            patches.on_undo("a socket for the workers", end.close)
        # A full collection that Python starts by itself would be charged to any line at random.
        thresholds = gc.get_threshold()
        gc.set_threshold(*thresholds[:2], _NEVER)
        patches.on_undo("gc.set_threshold", lambda: gc.set_threshold(*thresholds))
        patches.wrap(gc, "collect", functools.partial(self._call_as, OTHER))
        patches.wrap(_DatasetKind, "create_fetcher", self._create_fetcher)
        patches.on_undo("the tracing of lines", self._tracer.stop)
        patches.after_fork(self._tracer.stop)
        patches.at_exit(self._finish)
        loop.models.for_each(lambda route: self._watch_model(route, patches), patches)
        loop.subscribe(self, patches)

    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        # Until the first step any loader may be the training loader.
        self._starts_workers = self._loop.loader in (None, tracked)
        self._load(tracked, self._trial.restart, tracked, loader, build)

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        try:
            return self._load(tracked, self._trial.fetch, tracked, iterator, take)
        except StopIteration:
            if tracked is self._loop.loader:
                # What follows an epoch is no part of a step.
                self._set(None)
            raise

    def before_evaluation(self) -> None:
        if self._tracer.usual is not None:
            self._set(VALIDATION)

    def before_backward(self) -> None:
        self._modes = {id(each): each.module.training for each in self._loop.models.routes()}
        self._note_loop()
        self._set(MODEL, MODEL, BACKWARD)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        if self._updates <= _WATCHED_STEPS:
            self._averages.note_gradients(self._loop.optimizers.weights())
        self._set(self._between_passes)

    def before_update(self, optimizer: Any) -> None:
        if not torch.compiler.is_compiling():
            self._note_loop()
            self._set(MODEL, MODEL, Component("optimizer", type(optimizer).__name__, "torch"))

    def after_update(self, optimizer: Any) -> None:
        self._set(self._between_passes)
        self._updates += 1
        if self._tracer.is_on:
            self._end_step()
        else:
            array_lists.watch(lambda: self._note_array_list(self._tracer), self._watches)
            self._watch_next_step()
            self._tracer.start(reversed(list(callsites.own_frames())))

    @property
    def _between_passes(self) -> str:
        """A forward pass that calls no module cannot be told from the rest of the loop."""
        return OTHER if self._loop.models.routes() else MODEL

    def _now(self) -> float:
        # Loading gives the card no work, and has too many lines to mark each in its queue.
        if self._tracer.forced == LOADER or os.getpid() != self._pid:
            return self._loop.timeline.now()
        return self._loop.mark_on_device()

    def _set(
        self, usual: str | None, forced: str | None = None, component: Component | None = None
    ) -> None:
        tracer = self._tracer
        tracer.usual, tracer.forced, tracer.forced_component = usual, forced, component
        tracer.mark()

    def _note_loop(self) -> None:
        if self._updates <= _WATCHED_STEPS:
            self._callees.note_loop()

    def _watch_next_step(self) -> None:
        calls, models = self._loop.compile_calls, self._loop.models.routes()
        # Compiled code would be compiled again under the watch, which pauses only for the models.
        compiles = compiler.graphs() and (calls.of_a_function or len(calls.modes) > len(models))
        if self._updates > _WATCHED_STEPS:
            self._stop_watching()
        elif self._loop.optimizers and not compiles:
            self._averages.begin_step(self._loop.optimizers.weights())

    def _stop_watching(self) -> None:
        self._averages.stop()
        self._watches.undo()

    def _place_outside_updates(self) -> Place | None:
        tracer = self._tracer
        is_step = tracer.usual in (MODEL, OTHER) and tracer.forced != LOADER
        return tracer.place if is_step and tracer.forced_component is None else None

    def _note_array_list(self, tracer: SpanTracer) -> None:
        # The tracer does not know where another thread is.
        if sys.gettrace() is not None:
            self._faults.array_lists.add(tracer.place)

    @contextlib.contextmanager
    def _forcing(self, activity: str | None) -> Iterator[None]:
        tracer, outer = self._tracer, (self._tracer.forced, self._tracer.forced_component)
        # This mark is still one on the device.
        tracer.mark()
        self._set(tracer.usual, activity, tracer.forced_component)
        try:
            yield
        finally:
            self._set(tracer.usual, *outer)

    def _call_as(self, activity: str | None, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        with self._forcing(activity):
            return call(*args, **kwargs)

    def _load(self, tracked: TrackedLoader, call: Call, *args: Any) -> Any:
        if tracked is not self._loop.loader:
            return call(*args)
        self._note_loop()
        self._tracer.usual = self._between_passes
        return self._call_as(LOADER, call, *args)

    def _watch_model(self, route: Route, patches: MonkeyPatches) -> None:
        def call_model(call: Call, /, *args: Any, **kwargs: Any) -> Any:
            # Validation that leaves gradients on shows only by the model's mode.
            evaluates = self._modes.get(id(route)) and not route.module.training
            if torch.is_grad_enabled() and self._tracer.usual is not None:
                self._tracer.usual = VALIDATION if evaluates else MODEL
            self._note_loop()
            if not route.is_compiled:
                return self._call_as(MODEL, call, *args, **kwargs)
            # The compiler must not take the tracer's functions for a part of the model.
            with self._forcing(MODEL), untraced(), self._averages.paused():
                return call(*args, **kwargs)

        route.wrap("line probe", call_model, patches)

    def _end_step(self) -> None:
        tracer, usual = self._tracer, self._tracer.usual
        with untraced():
            # The probe's own work is left out.
            self._set(None)
            self._watch_next_step()
            self._loop.timeline.when_done(functools.partial(self._take_step, tracer.take_spans()))
            self._set(usual)

    def _take_step(self, spans: list[Span]) -> None:
        steps = self._watched if self._watched.count < _WATCHED_STEPS else self._later
        steps.count += 1
        steps.own.add(spans, self._overhead, 0)
        with contextlib.suppress(OSError):
            while True:
                totals, faults = pickle.loads(self._receiver.recv(_LARGEST_MESSAGE_BYTES))
                steps.of_workers.merge(totals)
                self._faults.merge(faults)
        if perf_counter() - self._sent_at >= _SEND_EVERY_S:
            self._send()

    def _send(self) -> None:
        self._faults.averages = self._averages.places
        steps = self._later if self._later.count >= self._watched.count else self._watched
        self._reporter.send(steps.profile(self._faults))
        self._sent_at = perf_counter()

    def _finish(self) -> None:
        if self._watched.count:
            self._tracer.stop()
            self._loop.timeline.when_done(self._send)

    def _create_fetcher(self, original: Call, /, *args: Any) -> Any:
        fetcher, worker = original(*args), get_worker_info()
        if worker is not None and self._starts_workers:
            self._starts_workers = False
            fetcher.fetch = functools.partial(self._fetch_in_worker, worker.id + 1, fetcher.fetch)
        return fetcher

    def _fetch_in_worker(self, worker: int, fetch: Call, indices: Any) -> Any:
        tracer = SpanTracer(perf_counter, LOADER, self._callees, self._faults.look_at_loop)
        tracer.forced, totals = LOADER, LineTotals()
        if not self._fetched:
            self._fetched = True
            array_lists.watch(lambda: self._note_array_list(tracer), self._watches)
        tracer.start()
        try:
            return fetch(indices)
        finally:
            tracer.stop()
            self._watches.undo()
            totals.add(tracer.spans, self._overhead, worker)
            del totals.intervals[_INTERVALS_OF_A_BATCH:]
            # A message that is lost is only one batch fewer in the profile.
            with contextlib.suppress(OSError):
                if len(message := pickle.dumps((totals, self._faults))) <= _LARGEST_MESSAGE_BYTES:
                    self._sender.send(message)
