"""The validation probe: hurries the script on, and times a sample of each validation that it meets.

A round is all the validation between two training steps, which may be passes over several loaders.
"""

from __future__ import annotations

import contextlib
from statistics import median
from time import perf_counter
from typing import Any

from torch.utils.data import RandomSampler

from ..base.monkey_patches import Call, MonkeyPatches
from ..findings import loader_profile
from ..hurry.fast_forward import FastForward
from ..hurry.hurried_pass import LOOP, SCRIPT
from ..hurry.hurried_steps import HurriedSteps
from ..hurry.shortcuts import LoaderPass, Shortcuts
from ..knobs.active import ActiveKnobs
from ..loop.hooks import LoopHooks
from ..loop.listener import Listener
from ..loop.tracked_loader import TrackedLoader
from ..loop.turns import Turns
from ..protocol.inspection import Inspection
from ..protocol.trial import VALIDATION_PREFIX, Failed, Finished, Schedule
from ..pytorch import errors
from ..reporting.reporter import Reporter
from .validation_rounds import Position, Rounds, cadence_of
from .validation_search import Search

# Validation without a loader cannot be cut short, and is given up after this time.
_LONGEST_UNCUT_S = 10.0


class ValidationProbe(Listener):
    """The batches of validation are reported as the trial's steps, and its rounds as epochs."""

    def __init__(
        self, loop: LoopHooks, reporter: Reporter, knobs: ActiveKnobs, patches: MonkeyPatches
    ) -> None:
        self._loop, self._reporter, self._knobs = loop, reporter, knobs
        options = {
            name.removeprefix(VALIDATION_PREFIX): value
            for name, value in reporter.start.config.items()
            if name.startswith(VALIDATION_PREFIX)
        }
        loop.loaders.override(loop.loaders.may_validate, options, patches)
        self._has_loader = loop.loaders.training_key is not None
        self._forward = forward = FastForward(self, loop, Shortcuts(reporter, patches))
        forward.start()
        self._rounds, self._steps = Rounds(forward, self._position), HurriedSteps(forward)
        self._search = Search(forward, self._rounds, self._steps, self._has_sign)
        self._turns, self._turns_done = Turns(), 0
        # The epochs in which something was trained, and the pass that may turn out to be one.
        self._epochs = self._epoch_steps = 0
        self._epoch: LoaderPass | None = None
        self._validates_on_training_loader = self._was_within_epoch = False
        # The loaders that were read in the middle of an epoch, which may be for training too.
        self._interleaved: set[str] = set()
        # The time of each epoch's end that was not validation, and when the latest one began.
        self._between_s: list[float] = []
        self._epoch_ended: tuple[float, float] | None = None
        loop.subscribe(self, patches)

    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        if self._forward.trains(tracked):
            self._steps.end_epoch()
            self._rounds.close_pass()
            self._note_time_between_epochs()
            if self._epoch is None and self._search.shortened_after is None:
                self._epoch_steps = max(self._epoch_steps, self._forward.steps_in_epoch)
            self._epoch, self._was_within_epoch = LoaderPass(self._loop), self._forward.within_epoch
            self._forward.begin_epoch()
            build()
        elif self._loop.backward_passes or self._rounds.draining:
            self._forward.needs_model = True
            self._steps.before_validation()
            self._rounds.open_pass(tracked, loader, build)
        else:
            build()

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        forward, rounds = self._forward, self._rounds
        if forward.trains(tracked) and self._turns_out_to_validate():
            self._validate_on_training_loader(tracked)
        if rounds.is_reading(tracked, iterator):
            try:
                return rounds.fetch(tracked, iterator, take)
            finally:
                self._steps.after_validation()
        if not forward.trains(tracked):
            if forward.within_epoch and tracked.origin is not None:
                self._interleaved.add(tracked.origin.key)
            return take(iterator)
        self._steps.end_step()
        rounds.close_pass()
        self._pace()
        try:
            batch = forward.fetch(tracked, iterator, take)
            self._steps.begin_step()
            return batch
        finally:
            if not forward.within_epoch:
                self._epoch_ended = perf_counter(), rounds.spent_s

    def after_shutdown(self, tracked: TrackedLoader, began: float) -> None:
        self._rounds.after_shutdown(tracked, began)

    def before_evaluation(self) -> None:
        self._steps.before_validation()
        self._rounds.before_call()

    def after_evaluation(self) -> None:
        self._steps.after_validation()
        if self._rounds.after_call() > _LONGEST_UNCUT_S and not self._rounds.timed:
            why = f"over {_LONGEST_UNCUT_S:.0f} s, and has no DataLoader to give its length"
            self._reporter.fail(Failed("unsupported", f"it takes {why}"))
            self._reporter.end_at_once()

    def before_backward(self) -> None:
        self._steps.before_backward()
        self._forward.needs_model = False
        if self._rounds.close_round():
            self._steps.leave_out()
            self._forward.start_clock()
        if self._epoch is not None:
            self._epoch = None
            self._epochs += 1

    def after_update(self, optimizer: Any) -> None:
        if self._forward.clock_started_at is None:
            self._forward.start_clock()
        if not self._has_loader and self._turns.ends_with(optimizer, self._loop.backward_passes):
            self._turns_done += 1
            self._steps.end_step()
            self._pace()
            self._steps.begin_step()

    def survives(self, error: BaseException, is_held_back: bool) -> bool:
        if not is_held_back:
            self._reporter.fail(Failed("unsupported", errors.cause(error)))
        return is_held_back

    def report(self, ended_by: str, error: str | None) -> None:
        """A loader that the script has not got to is at least timed alone."""
        rounds, reporter, script_ended = self._rounds, self._reporter, ended_by in (SCRIPT, LOOP)
        if not reporter.leads:
            reporter.fail_unless_another_does(Failed("unsupported", "it left before rank 0 did"))
            return
        rounds.close_round()
        position, loader = self._position(), self._unused_loader()
        shortened_after = self._search.shortened_after
        complete = script_ended and shortened_after is None and not reporter.more_training_follows
        # A block ends with the loop, after which the script may yet use that loader.
        if not rounds.positions and loader is not None and (reporter.in_block or not complete):
            with contextlib.suppress(Exception):
                rounds.drain(loader)
        if rounds.timed:
            self._send_ready(self._epochs if script_ended else self._epochs - 1)
        schedule = Schedule(
            steps=position.steps,
            whole_epochs=self._epochs if shortened_after is None else shortened_after,
            epoch_steps=None if self._forward.has_two_iterators else self._epoch_steps or None,
            rounds=len(rounds.positions),
            complete=complete,
            between_epochs_s=median(self._between_s or [0.0]),
            on_training_loader=self._validates_on_training_loader,
            loader_keys=sorted(rounds.loader_stacks),
            loader_stacks=list(rounds.loader_stacks.values()),
            cuts=rounds.cuts,
        )
        reporter.send_all()
        reporter.send(Finished(schedule, self._steps.epochs_s))
        # `autotune` times the script's exit, which is a part of the job.
        if not complete:
            reporter.end()

    def _position(self) -> Position:
        forward = self._forward
        ended = self._has_loader and (not forward.within_epoch or self._epoch is not None)
        return Position(forward.steps + self._turns_done, self._epochs, ended, forward.short)

    def _turns_out_to_validate(self) -> bool:
        """Whether the training loader's batches have so far only been evaluated."""
        epoch = self._epoch
        return bool(
            epoch and self._epochs and self._forward.steps_in_epoch and epoch.is_without_gradients
        )

    def _validate_on_training_loader(self, tracked: TrackedLoader) -> None:
        forward, self._epoch = self._forward, None
        forward.steps -= forward.steps_in_epoch
        given, forward.steps_in_epoch = forward.steps_in_epoch, 0
        forward.within_epoch = self._was_within_epoch
        forward.restore_workers()
        self._validates_on_training_loader = True
        # The first such pass has started without the loader's workers.
        timed = tracked.workers == tracked.loader.num_workers
        self._rounds.adopt_pass(tracked, given, timed)

    def _note_time_between_epochs(self) -> None:
        if self._epoch_ended is not None:
            ended_at, validated_s = self._epoch_ended
            gap_s = perf_counter() - ended_at - (self._rounds.spent_s - validated_s)
            self._between_s.append(max(gap_s, 0.0))
        self._epoch_ended = None

    def _pace(self) -> None:
        has_enough = self._reporter.start.schedule_is_known and not self._rounds.wants_timing
        if has_enough or not self._search.goes_on(self._epochs):
            self._forward.stop()

    def _has_sign(self) -> bool:
        inference = self._loop.inference
        evaluated = inference.calls_before_training > 0 and inference.collecting is None
        return evaluated or self._unused_loader() is not None

    def _unused_loader(self) -> Any:
        """A loader that looks like one for validation, if the script has built any."""
        used = {self._loop.loaders.training_key, *self._interleaved}
        others = (loader for loader, origin in self._loop.loaders.built() if origin.key not in used)
        return min(others, key=_is_shuffled, default=None)

    def _send_ready(self, finished_epochs: int) -> None:
        rounds, reporter = self._rounds, self._reporter
        self._loop.loader = longest = rounds.longest_loader
        ready = self._knobs.read_back()
        met = rounds.positions
        ready.cadence = cadence_of(met, finished_epochs) if met else {"kind": "unreached"}
        ready.loader = longest.shape(1) if longest else None
        reporter.ready(ready)
        if reporter.start.check_data and longest is not None:
            reporter.send(rounds.data_check)
            # This runs the script's own code, which may well work in a loader's worker only.
            with contextlib.suppress(Exception):
                reporter.send(Inspection(loading=loader_profile.profile(longest)))


def _is_shuffled(loader: Any) -> bool:
    return isinstance(getattr(loader, "sampler", None), RandomSampler)
