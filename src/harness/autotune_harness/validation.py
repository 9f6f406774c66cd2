"""The validation probe: ends each epoch early, and times the validation that follows."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from time import perf_counter
from typing import Any, NoReturn

from . import feed as feeds
from . import report
from .clock import Clock, TimedStep
from .evaluation import ModelCalls
from .feed import Feed
from .job import Job, Listener
from .patching import Call, wrap
from .settings import Readback
from .shortcut import Shortcut

# How far to look for validation, and for its second pass, which shows how often it runs.
_MOST_EPOCHS = 10
_SEARCH_S = 1.0
# Short passes are repeated, since the first also fills caches and picks kernels.
_MOST_PASSES = 4
_REPEAT_S = 0.4


class ValidationProbe(Listener):
    """Validation is a pass over another loader in which the model is called and nothing is trained.
    Its batches are reported as the trial's steps, and its passes as epochs."""

    def __init__(self, job: Job, reporter: report.Reporter, key: str) -> None:
        self._job, self._reporter = job, reporter
        self._time = job.timeline
        self._shortcut = Shortcut(job.loaders, key, reporter.start["config"], self._leave)
        # A loop that counts its batches or reads ahead shows no other end of its last one.
        self._calls = ModelCalls(lambda: self._clock.work(self._time.mark()))
        self._pid = os.getpid()
        self._epochs = 0
        self._trained = False
        self._searching_since = self._found_at = perf_counter()
        # The pass that may be validation, and the loader that has turned out to be.
        self._open: Feed | None = None
        self._feed: Feed | None = None
        self._clock = Clock(self._release)
        # Steps from before it is known, since a framework may read ahead.
        self._held: list[TimedStep] = []
        self._confirmed = self._within_epoch = self._draining = self._validating = False
        # For each pass, the epochs before it.
        self._passes: list[int] = []
        wrap(sys, "excepthook", self._crash)
        atexit.register(self._end)

    def restart(self, feed: Feed, loader: Any, build: Call) -> None:
        self._close_pass()
        if self._shortcut.trains(feed):
            if self._trained:
                self._check_patience()
            self._trained = False
            self._shortcut.begin_epoch()
        elif (self._epochs or self._draining) and (self._feed is None or _alike(self._feed, feed)):
            self._open, self._clock, self._held = feed, Clock(self._release), []
            self._within_epoch = self._shortcut.within_epoch
            self._validating = True
            self._synchronize()
        began = self._time.mark()
        self._shortcut.load(build)
        if self._open is not None:
            self._clock.restart(began, self._time.now())

    def fetch(self, feed: Feed, iterator: Any, take: Call) -> Any:
        if feed is self._open:
            return self._next_batch(feed, iterator, take)
        if self._shortcut.trains(feed):
            self._calls.forget()
            self._close_pass()
        return self._shortcut.fetch(feed, iterator, take)

    def stopped(self, feed: Feed, began: float) -> None:
        if feed is self._open:
            self._clock.wind_down(began, self._time.now())

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        try:
            # A compiled model starts the compiler for its first validation batch.
            return self._shortcut.load(lambda: call(*args, **kwargs))
        finally:
            self._calls.note()

    def before_backward(self) -> None:
        self._calls.forget()
        self._close_pass()
        if not self._trained:
            self._trained = True
            self._epochs += 1
            if self._epochs == 1:
                self._searching_since = perf_counter()

    def _next_batch(self, feed: Feed, iterator: Any, take: Call) -> Any:
        clock = self._clock
        if clock.open is not None:
            self._confirm(feed)
            if self._reporter.sync_is_due(self._reporter.steps):
                self._synchronize()
        asked = self._time.mark()
        if feed.has_more(iterator):
            clock.close(asked)
        began = self._time.now()
        try:
            batch = self._shortcut.load(take, iterator)
        except StopIteration:
            ended = self._time.now()
            self._synchronize()
            # The pass stays open, since a batch that was read ahead is still to be used.
            clock.exhausted(began, ended)
            clock.work(self._time.now())
            self._validating = False
            raise
        finally:
            if not (self._confirmed and feed.has_more(iterator)):
                self._calls.watch()
        wait = began, self._time.now()
        self._validating = feed.batches is None or feed.streams or feed.has_more(iterator)
        clock.batch(asked, wait, feed.count(iterator, batch), feeds.queued(iterator))
        clock.work(self._time.now(), trained=True)
        return batch

    def _confirm(self, feed: Feed) -> None:
        """Decides, once a batch has been used, whether the open pass is validation."""
        called, with_gradients = self._calls.forget()
        if self._confirmed or not (called or self._draining):
            return
        self._confirmed, self._feed = True, feed
        self._passes.append(self._epochs)
        if len(self._passes) == 1:
            self._searching_since = self._found_at = perf_counter()
            if with_gradients:
                self._reporter.finding("eval-with-grad", _with_gradients(feed))
        gap = self._epochs - sum(self._passes[-2:-1])
        cadence: dict[str, Any]
        if self._draining:
            cadence = {"kind": "unreached"}
        elif self._within_epoch or gap == 0:
            cadence = {"kind": "within_epochs"}
        else:
            cadence = {"kind": "every" if self._passes[1:] else "after", "epochs": gap}
        readback = Readback()
        feeds.read_back(feed, self._job.device.type == "cuda", readback)
        device, shape = report.describe(self._job.device), feed.shape(1)
        ready: dict[str, Any] = {"device": device, "loader": shape, "cadence": cadence}
        ready["timed_by_device"] = self._job.device.type == "cuda"
        self._reporter.ready({**vars(readback), **ready})

    def _close_pass(self) -> None:
        feed, self._open = self._open, None
        self._validating = False
        if feed is None:
            return
        if self._clock.open is not None:
            self._confirm(feed)
        if self._confirmed:
            began = self._time.now()
            self._synchronize()
            self._clock.wind_down(began, self._time.now())
            self._clock.end_epoch()
            self._reporter.flush()
            repeated = len(self._passes) > 1 and perf_counter() - self._found_at > _REPEAT_S
            if self._reporter.leads and (repeated or len(self._passes) >= _MOST_PASSES):
                self._reporter.finish()
            self._searching_since = perf_counter()
        self._calls.forget()
        self._confirmed = False

    def _synchronize(self) -> None:
        if self._job.needs_waiting_for:
            self._job.wait_for_device()
            if self._clock.open is not None:
                self._clock.open.synced = True

    def _release(self, steps: list[TimedStep]) -> None:
        self._held += steps
        if self._confirmed:
            for step in self._held:
                step.synced |= not self._job.needs_waiting_for
            self._reporter.add_steps(self._held)
            self._held = []

    def _check_patience(self) -> None:
        """Called between epochs. A script with no other loader so far is not waited for."""
        late = self._epochs - sum(self._passes[-1:]) >= _MOST_EPOCHS
        slow = perf_counter() - self._searching_since > _SEARCH_S
        hopeless = not (self._passes or self._shortcut.unused_loader())
        if self._reporter.leads and (late or slow or hopeless):
            self._leave()

    def _leave(self) -> NoReturn:
        """A loader that the script has not got to is at least timed alone."""
        if not self._reporter.leads:
            self._reporter.fail_unless_another_does("unsupported", "it left before rank 0 did")
        self._close_pass()
        loader = self._shortcut.unused_loader()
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
            self._reporter.fail("unsupported", f"validation failed with {kind.__name__}")
        # Not every script can do with short epochs.
        self._end()

    def _end(self) -> None:
        if os.getpid() == self._pid:
            self._leave()


def _alike(one: Feed, other: Feed) -> bool:
    """A script may build its validation loader anew for each pass."""
    if one.origin is None or other.origin is None:
        return one is other
    return (one.origin.stack, one.origin.shape) == (other.origin.stack, other.origin.shape)


def _with_gradients(feed: Feed) -> str:
    site = f" (its loader is at {feed.origin.site})" if feed.origin and feed.origin.site else ""
    return (
        f"Validation{site} runs with gradients on: the model's output has a grad_fn that no "
        "backward pass uses, which costs time and memory. Put the loop under "
        "`with torch.no_grad():`; `model.eval()` alone does not turn gradients off."
    )
