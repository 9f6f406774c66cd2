"""Follows one side of the proof from its first step to the end of the job, and reports it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..base import imports
from ..base.monkey_patches import Call, MonkeyPatches
from ..files.filetime import mark_time
from ..hurry.hurried_pass import STOPPED, HurriedPass
from ..hurry.shortcuts import Shortcuts
from ..knobs.active import ActiveKnobs
from ..knobs.cache.runtime import as_in_later_epochs, cached_share
from ..loop.hit_mix import HitMix, joins_any_samples
from ..loop.hooks import LoopHooks
from ..loop.iterators import Iterators
from ..loop.listener import Listener
from ..loop.loader_options import samplers
from ..loop.route import Route
from ..loop.tracked_loader import AnnouncingLoader
from ..loop.turns import UPDATES_WITHOUT_BATCH, Turns
from ..protocol.proof import MemoryLevel, Plan, Side, SpanTimed
from ..protocol.trial import COMPARED_STEPS, GpuMemory
from ..pytorch import cuda
from ..reporting.reporter import Reporter
from ..standalone.memory_level import memory_level
from .batch_order import BatchOrder, seed_for
from .loading import Loading
from .passes import Pass, Planner
from .timesheet import Timesheet
from .training_record import TrainingRecord

_MOST_MEMORY_LEVELS = 64


class ProofSide(Listener):
    """A pass trains if it is the last one to give a batch before a backward pass."""

    def __init__(
        self,
        loop: LoopHooks,
        reporter: Reporter,
        knobs: ActiveKnobs,
        on_start: Callable[[float], None],
        patches: MonkeyPatches,
    ) -> None:
        start = reporter.start
        self._loop, self._reporter, self._knobs, self._on_start = loop, reporter, knobs, on_start
        self._plan = Plan.of(start.proof or {})
        self._hurried = HurriedPass(self, loop, Shortcuts(reporter, patches))
        self._planner, self._time = Planner(self._plan, self._hurried), Timesheet(loop)
        self._record = TrainingRecord(loop, self._time, start.seed, patches)
        self._loading = Loading(self._planner, self._time, patches)
        self._open: list[Pass] = []
        # The passes that gave a batch since the latest backward pass, and the latest to train.
        self._fed: list[tuple[Pass, AnnouncingLoader]] = []
        self._training: Pass | None = None
        self._turns, self._updates_without_batch = Turns(), 0
        self._memory: list[MemoryLevel] = []
        self._began_at, self._own_startup_s = mark_time(), 0.0
        # The script has left the latest training pass before its end.
        self._broke_off = False
        loop.loaders.override(loop.loaders.may_validate, self._plan.validation, patches)
        loop.subscribe(self, patches)
        self._hurried.begin(lambda: self._is_skipping)
        loop.models.for_each(self._note_model, patches)
        self.iterators = Iterators(
            loop,
            self,
            lambda origin: AnnouncingLoader(origin, start.batch_size, self._begin),
            patches,
        )

    def restart(self, tracked: Any, loader: Any, build: Call) -> None:
        self._loading.load(build)

    def fetch(self, tracked: Any, iterator: Any, take: Call) -> Any:
        current = self._loading.passes.get(iterator)
        if current is None:
            return take(iterator)
        if current.is_closed:
            raise StopIteration
        calls = self._loop.inference.calls
        current.evaluates |= (
            not current.trains and current.given > 0 and calls != current.inference_calls
        )
        current.inference_calls = calls
        self._before_step(current)
        try:
            batch = self._loading.next_batch(current, tracked, iterator, take)
        except StopIteration:
            self._close(current, is_over=True)
            raise
        self._count_step(current)
        if not current.evaluates:
            others = [each for each in self._fed if each[0] is not current]
            self._fed = [*others, (current, tracked)]
            self._updates_without_batch = 0
        return batch

    def after_backward(self, loss: torch.Tensor | None) -> None:
        step = self._loop.backward_passes
        fed, self._fed = [each for each in self._fed if not each[0].evaluates], []
        if fed:
            *companions, (current, tracked) = fed
            self._train_on(current, tracked)
            for companion, _ in companions:
                began_along = companion.first_step == current.first_step
                is_read_along = began_along and not companion.is_closed and companion.given > 1
                if is_read_along and companion.source is not current.source:
                    companion.source.is_companion = True
        elif self._training is None:
            self._begin_without_loader()
        self._time.note_step()
        self._time.switch_to(self._unfinished())
        if step <= COMPARED_STEPS:
            with self._time.stopped():
                if loss is not None and not self._is_skipping:
                    self._reporter.add_loss(loss, True)
                if step <= 2:
                    self._reporter.ready(self._knobs.read_back())

    def after_update(self, optimizer: Any) -> None:
        if not self._turns.ends_with(optimizer, self._loop.backward_passes):
            return
        self._updates_without_batch += 1
        current = self._training
        if current is not None and current.source.name is None and not current.is_closed:
            self._before_step(current)
            self._count_step(current)
        elif self._updates_without_batch >= UPDATES_WITHOUT_BATCH:
            self._begin_without_loader()

    def survives(self, error: BaseException, is_held_back: bool) -> bool:
        """An error after the timing may come from hurrying, and then the other side has it too."""
        main = self._planner.main
        if main is None or not self._reporter.leads:
            return False
        return is_held_back or not self._planner.needs_timing(main)

    def report(self, ended_by: str, error: str | None) -> None:
        if self._planner.main is None:
            return
        time, record = self._time, self._record
        time.settle()
        for each in list(self._open):
            if ended_by != STOPPED or each.given == self._planner.length(each):
                self._close(each)
            elif each.real:
                each.close(each.batches)
        self._reporter.read_losses()
        self._reporter.send_all()
        if cuda.cards_in_use():
            self._reporter.send(GpuMemory(*cuda.peak_bytes()))
        sources = [each for each in self._planner.sources.values() if not each.is_companion]
        tallies = (each.tally(trains) for each in sources for trains in (True, False))
        side = Side(
            ending=ended_by,
            error=error,
            steps=self._loop.backward_passes,
            broke_off=self._broke_off,
            elapsed_s=self._hurried.spent_s + self._own_startup_s,
            between_s=time.between_s,
            after_s=time.after_s,
            passes=[each for each in tallies if each.count],
            batches=self._loading.checked,
            recipe=record.recipe,
            learning_rates=record.learning_rates,
            first_update=record.first_update,
            memory=self._memory,
            queue_bytes=self._loading.queue_bytes,
            ended_fixes={fix.name: why for fix in self._knobs.fixes() if (why := fix.ended_by())},
        )
        self._reporter.send(side)

    def _begin(self, tracked: AnnouncingLoader, loader: Any, iterator: Any) -> None:
        with self._time.stopped():
            source, start = self._planner.source_of(loader), self._reporter.start
            alive = [each for other, each in self._loading.passes.items() if other is not iterator]
            over = [each for each in self._open if each.source.name and each not in alive]
            queue = loader.num_workers * (loader.prefetch_factor or 0)
            current = self._planner.begin(source, tracked.batches, queue)
            if not tracked.streams:
                seed = seed_for(start.seed, source.name, current.first_step)
                count = current.span.batches if current.real else 1
                is_partial = self._plan.repeats_samples and (tracked.batches or 0) > count
                repeated = source.repeated if is_partial else None
                current.order = BatchOrder(
                    seed, count, current.seeded, start.shuffle_seed, repeated
                )
            self._loading.passes[iterator] = current
            if current.real:
                _time_cache_as_in_later_epochs(current, loader)
        for each in over:
            self._close(each)
        self._open.append(current)
        if not source.is_companion:
            self._time.switch_to(current)

    def _note_model(self, _route: Route) -> None:
        if not self._fed and not self._loop.backward_passes:
            self._begin_without_loader()

    def _begin_without_loader(self) -> None:
        source = self._planner.source_of(None)
        if not any(each.source is source for each in self._open):
            current = self._planner.begin(source, None, 0)
            self._open.append(current)
            self._time.switch_to(current)
            self._count_step(current)
        if self._loop.backward_passes:
            self._train_on(next(each for each in self._open if each.source is source), None)

    def _train_on(self, current: Pass, tracked: AnnouncingLoader | None) -> None:
        if current is self._training:
            return
        loop, earlier = self._loop, self._training
        if earlier is not None and earlier.source.name is None:
            self._close(earlier)
        current.trains = current.source.has_trained = True
        self._training = current
        if self._planner.main is None:
            self._planner.main, loop.loader = current.source, tracked
            self._time.settle()
            self._hurried.start_clock(ago_s=current.timing.seconds)
            self._own_startup_s = self._time.stopped_s + sum(imports.actions_s)
            loop.loaders.training = tracked.origin if tracked else None
            with self._time.stopped():
                self._on_start(self._began_at)

    def _before_step(self, current: Pass) -> None:
        if not current.source.is_companion:
            self._time.switch_to(current)
        if current.is_at_lap:
            self._time.settle()
            current.mark_lap()
            with self._time.stopped():
                self._note_memory(current)
        # A trainer may read the whole of a short epoch before its first backward pass.
        may_train = current.trains or (current.source.has_trained and not current.given)
        if may_train and self._is_out_of_time(current):
            self._hurried.stop()
            self._reporter.end_at_once()

    def _count_step(self, current: Pass) -> None:
        if current.given == current.real:
            self._time.settle()
        current.given += 1
        current.timing.real_batches += current.is_real
        if current.is_real and current.source.name is None:
            current.timing.samples += self._reporter.start.batch_size or 1

    def _close(self, current: Pass, is_over: bool = False) -> None:
        """`is_over` says that the pass has no more batches. Otherwise the script has left it."""
        length = self._planner.length(current)
        is_cut = length is not None and current.given >= length
        self._open.remove(current)
        current.source.is_left_open = current.trains and not is_over
        current.close(current.batches if is_cut else current.given)
        if self._time.current is current:
            self._time.switch_to(self._unfinished())
        if current is self._training:
            self._broke_off = not (is_over or is_cut)

    def _unfinished(self) -> Pass | None:
        """The training pass, unless its last step is over."""
        current = self._training
        if current is None:
            return None
        has_more = current.given not in (current.batches, self._planner.length(current))
        is_read_ahead = self._loop.backward_passes - current.first_step < current.given
        goes_on = not current.is_closed and (has_more or not current.source.is_left_open)
        return current if is_read_ahead or goes_on else None

    @property
    def _is_skipping(self) -> bool:
        fed = (each for each, _ in reversed(self._fed) if not each.source.is_companion)
        current = next(fed, self._training)
        is_past_timing = current is not None and not current.is_real
        return is_past_timing and self._hurried.skips and self._loop.backward_passes > 0

    def _is_out_of_time(self, current: Pass) -> bool:
        # Repeated batches soon lead to the pass that is still to be timed.
        is_timing = current.is_real or (
            current.loaded is not None and self._planner.needs_timing(current.source)
        )
        hurried_s = self._hurried.spent_s - self._time.timed_s
        is_far_enough = self._loop.backward_passes >= self._plan.least_steps
        is_due = not is_timing and is_far_enough and hurried_s > self._plan.hurry_s
        return is_due and self._reporter.leads

    def _note_memory(self, current: Pass) -> None:
        level, step = memory_level(), self._loop.backward_passes
        if level and current.trains and len(self._memory) < _MOST_MEMORY_LEVELS:
            self._memory.append(MemoryLevel(step, level.host_bytes, level.tensor_bytes))
        if current.given == current.span.timed_until:
            self._reporter.send(SpanTimed())


def _time_cache_as_in_later_epochs(current: Pass, loader: Any) -> None:
    """A pass that repeats the first one's samples would find them all in the cache. It gets its
    share of new ones, or else `autotune` is told the share and works out the time."""
    source, order = current.source, current.order
    filled = source.repeated[: max(min(each.given, each.real) for each in source.timed)]
    may_mix = source.has_trained and joins_any_samples(samplers(loader._index_sampler))
    if order and filled and may_mix and (share := as_in_later_epochs(loader)) is not None:
        order.mix = HitMix(filled, share, len(loader.dataset), by_sample=True)
    source.cached_share = None if order and order.mix else cached_share(loader)
