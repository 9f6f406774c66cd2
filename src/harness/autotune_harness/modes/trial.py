"""Runs one trial: applies its settings, and reports the steps of the script's training."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..base.monkey_patches import Call, MonkeyPatches
from ..files.filetime import mark_time
from ..findings.duplicates import DuplicateCheck
from ..findings.inspection import Inspector
from ..hurry import ending
from ..hurry.shortcuts import Shortcuts, ValidationCutter, skip_first_evaluation
from ..knobs.active import ActiveKnobs
from ..knobs.cache.runtime import as_in_later_epochs
from ..loop.clock import TimedStep
from ..loop.hooks import LoopHooks
from ..loop.iterators import Iterators, LoaderObserver
from ..loop.listener import Listener
from ..loop.loaders import streams
from ..loop.sample_order import SampleOrder
from ..loop.tracked_loader import CountedLoader, TrackedLoader
from ..loop.tracker import LoopTracker, StepObserver
from ..probes.batch_replay import BatchReplay
from ..probes.data_check import DataChecker
from ..probes.lines import LineProbe
from ..probes.phases import PhaseProbe
from ..probes.validation import ValidationProbe
from ..proof.side import ProofSide
from ..protocol.trial import FIRST_UPDATE, Collecting, Failed, Finding
from ..pytorch import compiler, ranks
from ..pytorch.timeline import host_seconds
from ..quality.run import QualityRun
from ..reporting.reporter import Reporter
from ..rounding.check import RoundingCheck

# Validation is no part of a burst's rate, so a pass is ended after this time, or in a block after
# its first batches. The baseline always gets the time, since its pauses count for the job.
_VALIDATION_S = 0.25
# A function that is given the time at which training began.
OnStart = Callable[[float], None]


def begin(
    loop: LoopHooks, reporter: Reporter, on_start: OnStart, patches: MonkeyPatches
) -> Iterators:
    """Starts the trial that `reporter.start` describes. Undoing `patches` ends it."""
    start = reporter.start
    if ranks.spans_machines():
        why = "its ranks are on several machines; tune the part that runs on one"
        reporter.fail(Failed("unsupported", why))
    loop.loaders.training_key = start.loader_key
    knobs = ActiveKnobs(loop, patches, start.float32_layers)
    knobs.image_size.own_size, knobs.image_size.listed = start.own_image_size, start.image_sizes
    knobs.apply(start.config)
    if start.proof is not None:
        return ProofSide(loop, reporter, knobs, on_start, patches).iterators
    if start.quality is not None:
        return QualityRun(loop, reporter, knobs, on_start, patches).iterators
    # cuDNN times its kernels once for each shape in a process, which a repeated batch would hide.
    times_kernels = reporter.in_block and loop.device.has_cudnn and torch.backends.cudnn.benchmark
    order = SampleOrder(
        start, loop.loaders, patches, as_in_later_epochs, repeats_batches=not times_kernels
    )
    observer: LoaderObserver
    if start.probe == "validation":
        observer = ValidationProbe(loop, reporter, knobs, patches)
    else:
        observer = _Trial(loop, reporter, knobs, order, on_start, patches).loader_observer
    counted = functools.partial(CountedLoader, told_size=start.batch_size)
    return Iterators(loop, observer, counted, patches)


class _Trial(Listener, StepObserver):
    """A trial of the whole job, or a probe of its loader or its model."""

    def __init__(
        self,
        loop: LoopHooks,
        reporter: Reporter,
        knobs: ActiveKnobs,
        order: SampleOrder,
        on_start: OnStart,
        patches: MonkeyPatches,
    ) -> None:
        self._loop, self._reporter, self._knobs, self._order = loop, reporter, knobs, order
        self._on_start: OnStart | None = on_start
        self._patches = patches
        self._probe = reporter.start.probe
        self._tracker = LoopTracker(loop, self, told_size=reporter.start.batch_size)
        shortcuts = Shortcuts(reporter, patches)
        is_brief = reporter.in_block and not reporter.start.inspect and self._probe != "lines"
        self._cutter = ValidationCutter(loop, shortcuts, 0.0 if is_brief else _VALIDATION_S)
        if reporter.in_block and reporter.start.loader_key is None:
            skip_first_evaluation(loop, shortcuts)
        self._inspector = Inspector(loop, reporter, knobs, patches)
        self._duplicate_checks: dict[TrackedLoader, DuplicateCheck] = {}
        self._replay: BatchReplay | None = None
        self._began_at = mark_time()
        self._graphs, self._compile_s = compiler.graphs(), 0.0
        self._reported_accumulation = 1
        self._has_collected = self._has_one_off_work = False
        self._collecting: Collecting | None = None
        self.loader_observer: LoaderObserver = self
        if self._probe in ("model", "phases"):
            self._replay = BatchReplay(loop.loaders, self._tracker, patches)
            self.loader_observer = PhaseProbe(self, loop, reporter, patches)
        loop.subscribe(self._tracker, patches)
        loop.subscribe(self, patches)
        ending.on_error(reporter, patches)
        patches.at_exit(self._finish)
        if self._probe == "lines" and reporter.leads:
            self.loader_observer = LineProbe(self, loop, reporter, patches)
        gc.callbacks.append(self._note_collection)
        patches.on_undo("gc.callbacks", lambda: gc.callbacks.remove(self._note_collection))
        if reporter.start.check_rounding:
            RoundingCheck(loop, reporter, knobs, self._note_one_off_work, patches)
        if reporter.start.check_data:
            self.loader_observer = DataChecker(self, loop, shortcuts)

    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        tracker = self._tracker
        self._wait_for_device()
        if tracked is tracker.loader:
            tracker.end_epoch()
        self._reporter.flush()
        self._cutter.restart(tracked)
        self._inspector.before_epoch(tracked)
        self._order.before_epoch(tracked, loader, self._reporter.steps)
        is_new = tracked.loader is None
        if is_new and tracked.origin and streams(loader) and loader.num_workers > 1:
            self._duplicate_checks[tracked] = DuplicateCheck(loader, self._patches)
        replaying = self._replay is not None and self._replay.restart(tracked)
        tracker.restart(tracked, loader, self._before_first_step(build), timed=not replaying)

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        self._cutter.before_fetch(tracked, iterator)
        if tracked is not self._tracker.loader:
            return self._fetch(tracked, iterator, take)
        if self._probe == "loader":
            return self._drain(tracked, iterator, take)
        if self._replay is not None:
            return self._replay.fetch(tracked, iterator, take)
        return self._fetch(tracked, iterator, take)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        if loss is not None and self._probe is None:
            self._reporter.add_loss(loss, self._order.is_as_drawn(self._loop.backward_passes))
        loader, step = self._tracker.loader, self._tracker.open_step
        # Only the first steps of the loader probe train, and sizes of those alone would mislead.
        if loader and step and self._probe != "loader":
            step.size += self._order.unequal.take_size(loader)
        if self._on_start and self._reporter.start.extent == FIRST_UPDATE:
            self._announce_start()

    def on_update(self) -> None:
        self._inspector.on_update()
        if self._tracker.started and self._tracker.accumulation != self._reported_accumulation:
            self._send_ready()

    def before_boundary(self) -> None:
        reporter = self._reporter
        if reporter.inspect is not None:
            self._inspector.between_steps()
        if reporter.sync_is_due(reporter.steps + self._tracker.held_steps):
            self._wait_for_device()

    def on_steps(self, steps: list[TimedStep]) -> None:
        loader, compiled = self._tracker.loader, compiler.graphs() != self._graphs
        if compiled:
            self._graphs, last = compiler.graphs(), steps[-1]
            last.step.one_off = True
            self._compile_s += host_seconds(last.training) - host_seconds(last.waiting)
        if self._has_one_off_work:
            steps[-1].step.one_off, self._has_one_off_work = True, False
        if (warm := self._order.warm_cache) and loader:
            for index, timed in enumerate(steps, self._reporter.steps):
                timed.step.one_off |= index < warm.cold_steps(loader)
        self._announce_start()
        # With no optimizer to go by, the model is known only after the first pass.
        if (
            compiled
            or self._reporter.steps < 2
            or self._loop.inference.collecting is not self._collecting
        ):
            self._send_ready()
        check = self._duplicate_checks.get(loader) if loader else None
        if loader and check and check.message:
            del self._duplicate_checks[loader]
            self._reporter.send(Finding("duplicate-samples", check.message))
        self._reporter.add_steps(steps)

    def _announce_start(self) -> None:
        on_start, self._on_start = self._on_start, None
        if on_start is not None:
            on_start(self._began_at)

    def _note_collection(self, _phase: str, details: dict[str, int]) -> None:
        """The first full garbage collection in a fork also copies every page that holds objects."""
        if details["generation"] == 2 and not self._has_collected:
            self._has_collected = True
            self._note_one_off_work()

    def _note_one_off_work(self) -> None:
        self._has_one_off_work = True

    def _before_first_step(self, load: Call) -> Call:
        if self._tracker.started:
            return load
        return functools.partial(self._order.with_own_random_state, load)

    def _fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        tracker = self._tracker
        # The open step may end inside `fetch`, and only then is the first one over.
        load = take if tracker.started else lambda it: self._before_first_step(take)(it)
        candidate = tracker.candidate
        batch = tracker.fetch(tracked, iterator, load)
        if tracker.candidate is not candidate:
            self._began_at = mark_time()
        self._order.unequal.note_batch(tracked, batch)
        if tracked in self._duplicate_checks:
            self._duplicate_checks[tracked].see(batch)
        return batch

    def _drain(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        """The loader probe, which starts after one real step, which shows what the knobs did."""
        self._loop.timeline.unfollow()
        while True:
            try:
                batch = self._fetch(tracked, iterator, take)
                if self._reporter.connection.is_stopping:
                    return batch
                self._tracker.count_batch()
            except StopIteration:
                loader = tracked.loader
                is_torchs = isinstance(loader, DataLoader)
                iterator = DataLoader.__iter__(loader) if is_torchs else type(iterator)(loader)

    def _wait_for_device(self) -> None:
        """Work that the device has left must not pass as validation or as a pause."""
        self._tracker.wait_for_device()
        self._reporter.read_losses()

    def _send_ready(self) -> None:
        self._reported_accumulation, loader = self._tracker.accumulation, self._tracker.loader
        ready = self._knobs.read_back(self._tracker.accumulation)
        ready.counts_samples = self._tracker.counts_samples
        self._collecting = self._loop.inference.collecting
        ready.collecting = self._collecting if loader is None else None
        ready.compile_s = self._compile_s or None
        self._reporter.ready(ready)

    def _finish(self) -> None:
        self._wait_for_device()
        self._tracker.end_epoch()
        self._reporter.flush()
        self._inspector.report()
        self._reporter.send_all()
