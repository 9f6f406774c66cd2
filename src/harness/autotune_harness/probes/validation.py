"""The validation probe: ends each epoch early, and times the validation that follows."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from time import perf_counter
from typing import Any, NoReturn

from ..base.patches import Call, Patches
from ..knobs.active import ActiveKnobs
from ..knobs.loader_knob import LoaderKnob
from ..loop.clock import TimedStep
from ..loop.hooks import LoopHooks
from ..loop.listener import Listener
from ..loop.tracked_loader import TrackedLoader
from ..loop.tracker import LoopTracker, StepObserver
from ..protocol.trial import Failed, Finding
from ..reporting.reporter import Reporter
from .evaluation import ModelCalls
from .short_epochs import ShortEpochs

# How far to look for validation, and for its second pass, which shows how often it runs.
_MOST_EPOCHS = 10
_SEARCH_S = 1.0
# Short passes are repeated, since the first also fills caches and picks kernels.
_MOST_PASSES = 4
_REPEAT_S = 0.4


class ValidationProbe(Listener, StepObserver):
    """Validation is a pass over another loader in which the model is called and nothing is trained.
    Its batches are reported as the trial's steps, and its passes as epochs."""

    def __init__(self, loop: LoopHooks, reporter: Reporter, patches: Patches) -> None:
        self._loop, self._reporter = loop, reporter
        self._knobs = ActiveKnobs(loop, patches, LoaderKnob)
        self._short = ShortEpochs(loop.loaders, reporter.start.config, self._leave, patches)
        self._calls = ModelCalls(self._note_work, patches)
        self._pid = os.getpid()
        self._epochs = 0
        self._trained = False
        self._searching_since = self._found_at = perf_counter()
        # Times the pass that may be validation.
        self._pass: LoopTracker | None = None
        # The loader that has turned out to be for validation.
        self._loader: TrackedLoader | None = None
        # Steps from before that is known, since a framework may read ahead.
        self._held: list[TimedStep] = []
        self._confirmed = self._within_epoch = self._draining = self._validating = False
        # For each pass, the epochs before it.
        self._passes: list[int] = []
        loop.subscribe(self, patches)
        patches.wrap(sys, "excepthook", self._crash)
        patches.at_exit(self._end)

    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        self._close_pass()
        build = functools.partial(self._short.load, build)
        if self._short.trains(tracked):
            if self._trained:
                self._leave_if_overdue()
            self._trained = False
            self._short.begin_epoch()
        elif (self._epochs or self._draining) and _may_be(self._loader, tracked):
            self._pass, self._held = LoopTracker(self._loop, self, tracked), []
            self._within_epoch, self._validating = self._short.within_epoch, True
            self._pass.wait_for_device()
        if self._pass is None:
            build()
        else:
            self._pass.restart(tracked, loader, build)

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        if self._pass is not None and tracked is self._pass.loader:
            return self._next_batch(self._pass, tracked, iterator, take)
        if self._short.trains(tracked):
            self._calls.stop()
            self._close_pass()
        return self._short.fetch(tracked, iterator, take)

    def stopped(self, tracked: TrackedLoader, began: float) -> None:
        if self._pass is not None:
            self._pass.stopped(tracked, began)

    def before_evaluation(self) -> None:
        # A compiled model starts the compiler for its first validation batch.
        self._short.may_start_programs = True

    def after_evaluation(self) -> None:
        self._short.may_start_programs = False
        self._calls.note()

    def before_backward(self) -> None:
        self._calls.stop()
        self._close_pass()
        if not self._trained:
            self._trained = True
            self._epochs += 1
            if self._epochs == 1:
                self._searching_since = perf_counter()

    def before_boundary(self) -> None:
        tracker = self._pass
        if tracker is not None and tracker.open_step is not None:
            self._confirm(tracker)
            if self._reporter.sync_is_due(self._reporter.steps):
                tracker.wait_for_device()

    def on_steps(self, steps: list[TimedStep]) -> None:
        self._held += steps
        if self._confirmed:
            self._reporter.add_steps(self._held)
            self._held = []

    def _note_work(self) -> None:
        """A loop that counts its batches or reads ahead shows no other end of its last one."""
        if self._pass is not None:
            self._pass.note_work()

    def _next_batch(
        self, tracker: LoopTracker, tracked: TrackedLoader, iterator: Any, take: Call
    ) -> Any:
        try:
            batch = tracker.fetch(tracked, iterator, functools.partial(self._short.load, take))
        except StopIteration:
            # The pass stays open, since a batch that was read ahead is still to be used.
            tracker.wait_for_device()
            self._validating = False
            raise
        finally:
            if not (self._confirmed and tracked.has_more(iterator)):
                self._calls.watch()
        self._validating = tracked.batches is None or tracked.streams or tracked.has_more(iterator)
        tracker.count_batch()
        return batch

    def _confirm(self, tracker: LoopTracker) -> None:
        """Decides, once a batch has been used, whether the open pass is validation."""
        called, with_gradients = self._calls.stop()
        if self._confirmed or not (called or self._draining) or tracker.loader is None:
            return
        self._confirmed, self._loader = True, tracker.loader
        self._passes.append(self._epochs)
        if len(self._passes) == 1:
            self._searching_since = self._found_at = perf_counter()
            if with_gradients:
                self._reporter.send(_gradients_are_on(tracker.loader))
        ready = self._knobs.read_back()
        ready.loader, ready.cadence = tracker.loader.shape(1), self._cadence()
        self._reporter.ready(ready)

    def _cadence(self) -> dict[str, Any]:
        gap = self._epochs - sum(self._passes[-2:-1])
        if self._draining:
            return {"kind": "unreached"}
        if self._within_epoch or gap == 0:
            return {"kind": "within_epochs"}
        return {"kind": "every" if self._passes[1:] else "after", "epochs": gap}

    def _close_pass(self) -> None:
        tracker, self._pass = self._pass, None
        self._validating = False
        if tracker is None:
            return
        if tracker.open_step is not None:
            self._confirm(tracker)
        if self._confirmed:
            tracker.wait_for_device()
            tracker.end_epoch()
            self._reporter.flush()
            repeated = len(self._passes) > 1 and perf_counter() - self._found_at > _REPEAT_S
            if self._reporter.leads and (repeated or len(self._passes) >= _MOST_PASSES):
                self._reporter.finish()
            self._searching_since = perf_counter()
        self._calls.stop()
        self._confirmed = False

    def _leave_if_overdue(self) -> None:
        """Called between epochs. A script with no other loader so far is not waited for."""
        late = self._epochs - sum(self._passes[-1:]) >= _MOST_EPOCHS
        slow = perf_counter() - self._searching_since > _SEARCH_S
        no_other_loader = not self._passes and self._short.unused_loader() is None
        if self._reporter.leads and (late or slow or no_other_loader):
            self._leave()

    def _leave(self) -> NoReturn:
        """Ends the probe. A loader that the script has not got to is at least timed alone."""
        if not self._reporter.leads:
            self._reporter.fail_unless_another_does(
                Failed("unsupported", "it left before rank 0 did")
            )
        self._close_pass()
        loader = self._short.unused_loader()
        if not self._passes and loader is not None:
            self._draining = True
            with contextlib.suppress(Exception):
                for _ in range(_MOST_PASSES):
                    for _ in loader:
                        pass
        self._reporter.finish()

    def _crash(self, original: Call, kind: type, error: BaseException, traceback: Any) -> None:
        original(kind, error, traceback)
        if os.getpid() == self._pid and self._validating:
            self._reporter.fail(Failed("unsupported", f"validation failed with {kind.__name__}"))
        # Not every script can do with short epochs.
        self._end()

    def _end(self) -> None:
        if os.getpid() == self._pid:
            self._leave()


def _may_be(known: TrackedLoader | None, other: TrackedLoader) -> bool:
    """Whether `other` can be the validation loader, which a script may build anew for each pass."""
    if known is None or known.origin is None or other.origin is None:
        return known is None or known is other
    return known.origin.is_like(other.origin)


def _gradients_are_on(loader: TrackedLoader) -> Finding:
    origin = loader.origin
    site = f" (its loader is at {origin.site})" if origin and origin.site else ""
    return Finding(
        "eval-with-grad",
        f"Validation{site} runs with gradients on: the model's output has a grad_fn that no "
        "backward pass uses, which costs time and memory. Put the loop under "
        "`with torch.no_grad():`; `model.eval()` alone does not turn gradients off.",
    )
