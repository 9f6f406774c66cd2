"""Measures one trial: finds the loader that feeds the training, and times its steps."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, DistributedSampler

from . import compiling, failures, ranks, report
from . import feed as feeds
from .clock import Clock, TimedStep
from .duplicates import DuplicateCheck
from .feed import Feed
from .filetime import mark_time
from .inspection import Inspector
from .iterators import Iterators
from .job import Job, Listener
from .loaders import load_inline
from .patching import Call, wrap
from .phases import PhaseProbe
from .replay import Replay
from .timeline import host_seconds
from .validation import ValidationProbe

# After this many updates with no batch from a loader, the loop has an iterator of its own.
_UNFED_UPDATES = 16
# Accumulation is read from the first few updates, since the very first may come early.
_COUNTED_UPDATES = 3


class Trial(Listener):
    """The training loader is the one that last gave a batch before a backward pass. Until a step
    is complete every loader is timed, each on a clock of its own."""

    def __init__(
        self,
        job: Job,
        reporter: report.Reporter,
        loader_key: Any,
        on_start: Callable[[Any, float], None],
    ) -> None:
        self._job, self._reporter, self._key, self._on_start = job, reporter, loader_key, on_start
        self._time = job.timeline
        self._probe = self._reporter.start["probe"]
        self._replay = Replay() if self._probe in ("model", "phases") else None
        self._inspector = Inspector(self._reporter, job.optimizers, job.timeline)
        self._clocks: dict[Feed, Clock] = {}
        self._checks: dict[Feed, DuplicateCheck] = {}
        self._clock = Clock(self._release)
        self._feed: Feed | None = None
        self._latest: Feed | None = None
        self._started = False
        self._random_aside = feeds.RandomAside()
        self._began_at = mark_time()
        self._samples = 1
        self._unfed = self._updates = self._passes = self._batches = self._replayed = 0
        self._accumulation = 1
        self._graphs = 0
        self._compile_s = 0.0

    def begin(self) -> None:
        start = self._reporter.start
        if ranks.spans_machines():
            why = "its ranks are on several machines; tune the part that runs on one"
            self._reporter.fail("unsupported", why)
        self._reporter.listen()
        job, key = self._job, self._key
        hearer: Trial | PhaseProbe | ValidationProbe = self
        if self._probe == "validation":
            hearer = ValidationProbe(job, self._reporter, key)
        else:
            wrap(sys, "excepthook", self._crash)
            atexit.register(self._finish)
        if self._replay is not None:
            hearer = PhaseProbe(self, job, self._reporter, on_any_device=self._probe == "phases")
        wrap(DistributedSampler, "__iter__", feeds.turn_share)
        self._pid = os.getpid()
        job.configure(start["config"], key, hearer)
        self.iterators = Iterators(job.loaders, job.timeline, hearer, start["shuffle_seed"])
        self._graphs = compiling.graphs()

    def finding(self, code: str, message: str) -> None:
        self._reporter.finding(code, message)

    def restart(self, feed: Feed, loader: Any, build: Call) -> None:
        self._settle()
        if feed is self._feed:
            self._clock.end_epoch()
            self._replayed = 0
        self._reporter.flush()
        if feed.origin is not None:
            feeds.fix_order(loader, feed.origin, self._reporter.start["seed"])
            feeds.vary_shares(loader, self._reporter.start["shuffle_seed"])
        streams = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        if streams and feed.origin and loader.num_workers > 1 and feed not in self._clocks:
            self._checks[feed] = DuplicateCheck(loader)
        # Batches that were only looked at, or loaded ahead and dropped, were no steps.
        feed.drawn = self._reporter.steps
        began = self._time.mark()
        if self._started:
            build()
        else:
            self._random_aside(build)
        if feed is self._feed or not self._started:
            clock = self._clocks.setdefault(feed, Clock(self._release))
            clock.restart(began, began if self._replaying else self._time.now())
        else:
            self._clock.aside(began, self._time.now())

    def fetch(self, feed: Feed, iterator: Any, take: Call) -> Any:
        if feed is self._feed and self._probe == "loader":
            self._drain(feed, iterator, take)
        if feed is self._feed or not self._started:
            return self._next_batch(feed, iterator, take)
        began = self._time.mark()
        try:
            return take(iterator)
        finally:
            self._clock.aside(began, self._time.now())

    def stopped(self, feed: Feed, began: float) -> None:
        if feed is self._feed:
            self._clock.wind_down(began, self._time.now())

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        # With a loader, validation shows as another loader or as the gap between epochs.
        if self._feed is not None:
            return call(*args, **kwargs)
        began = self._time.mark()
        try:
            return call(*args, **kwargs)
        finally:
            self._clock.aside(began, self._time.mark())

    def adopt(self, model: torch.nn.Module, call: Call) -> Call:
        return self._inspector.adopt(model, call)

    def before_backward(self) -> None:
        self._inspector.before_backward()

    def backward(self, loss: torch.Tensor | None) -> None:
        if not self._started and self._latest is not None:
            self._feed, self._clock = self._latest, self._clocks[self._latest]
            self._job.loaders.training = self._feed.origin
        self._passes += 1
        self._clock.work(self._time.mark(), trained=True)
        if loss is not None and self._probe is None:
            self._reporter.add_loss(loss)
        if not self._job.optimizers:
            self.update()

    def update(self) -> None:
        self._clock.work(self._time.mark())
        # A subclass's step, a scaler and a second optimizer all report the same update again.
        if self._passes == 0:
            return
        self._inspector.updated()
        self._updates += 1
        self._unfed += 1
        accumulation = min(self._passes, self._batches)
        self._passes = self._batches = 0
        if self._updates <= _COUNTED_UPDATES and accumulation > self._accumulation:
            self._accumulation = accumulation
            if self._started:
                self._send_ready()
        if self._feed is None or self._unfed >= _UNFED_UPDATES:
            self._tick()

    @property
    def _replaying(self) -> bool:
        return self._replay is not None and self._replay.full

    def _next_batch(self, feed: Feed, iterator: Any, take: Call) -> Any:
        clock = self._clocks[feed]
        asked = self._boundary() if clock is self._clock else self._time.mark()
        if feed.has_more(iterator):
            clock.close(asked)
        if self._replay is not None and self._replay.full:
            return self._replayed_batch(feed, self._replay, asked)
        began = self._time.now()
        try:
            batch = take(iterator) if self._started else self._random_aside(take, iterator)
        except StopIteration:
            clock.exhausted(began, self._time.now())
            raise
        wait = began, self._time.now()
        samples = feed.count(iterator, batch)
        if feed in self._checks:
            self._checks[feed].see(batch)
        if not self._started and clock is not self._clock and torch.is_grad_enabled():
            self._began_at = mark_time() if self._latest is not feed else self._began_at
            self._latest = feed
        clock.batch(asked, wait, samples, feeds.queued(iterator))
        self._samples, self._unfed = samples, 0
        self._batches += 1
        if self._replay is not None and feed is self._feed and clock.open is not None:
            self._replay.keep(batch, samples)
            clock.open.one_off = True
        return batch

    def _replayed_batch(self, feed: Feed, replay: Replay, asked: float) -> Any:
        if self._replayed == 0 and feed.origin is not None:
            load_inline(feed.loader)
        # Epochs keep their length, since schedules count on it.
        self._replayed += 1
        if self._replayed > (feed.batches or sys.maxsize):
            raise StopIteration
        began = self._time.now()
        batch, samples = replay.serve(feed.settings["pin_memory"])
        self._clock.batch(asked, (began, began), samples, None)
        # On a card this takes out only the time for which the copy left it idle.
        if not self._job.needs_waiting_for:
            self._clock.pause(began, self._time.now())
        self._unfed = 0
        return batch

    def _drain(self, feed: Feed, iterator: Any, take: Call) -> NoReturn:
        """The loader probe. It starts after one real step, which shows what the knobs did."""
        self._time.unfollow()
        while True:
            try:
                self._next_batch(feed, iterator, take)
                self._clock.work(self._time.now(), trained=True)
            except StopIteration:
                loader = feed.loader
                iterator = DataLoader.__iter__(loader) if feed.origin else type(iterator)(loader)

    def _tick(self) -> None:
        """With no loader to go by, a step runs from one update to the next."""
        if self._feed is not None and not self._started:
            self._feed = self._latest = None
            self._clock = Clock(self._release)
        elif self._unfed == _UNFED_UPDATES and self._feed and self._clock.open:
            # `itertools.cycle` has started to repeat the batches that it kept.
            self._clock.open.one_off = True
        now = self._boundary()
        self._clock.batch(now, (now, now), self._samples if self._feed else 1, None)

    def _boundary(self) -> float:
        """The time at which the open step ends, after waiting for the device if that is due."""
        if self._reporter.inspect is not None:
            self._inspector.between_steps(self._feed, self._job.device)
        if self._reporter.sync_is_due(self._reporter.steps + len(self._clock.held)):
            self._synchronize()
        return self._time.mark()

    def _settle(self) -> None:
        """Work that the device has left must not pass as validation or as a pause."""
        if self._job.needs_waiting_for:
            began = self._time.now()
            self._synchronize()
            self._clock.wind_down(began, self._time.now())

    def _synchronize(self) -> None:
        self._job.wait_for_device()
        self._reporter.read_losses()
        if self._clock.open is not None:
            self._clock.open.synced = True

    def _release(self, steps: list[TimedStep]) -> None:
        if not self._job.needs_waiting_for:
            for step in steps:
                step.synced = True
        compiled = compiling.graphs() != self._graphs
        if compiled:
            self._graphs = compiling.graphs()
            steps[-1].one_off = True
            self._compile_s += host_seconds(steps[-1].training) - host_seconds(steps[-1].waiting)
        if not self._started:
            self._on_start(self._feed and self._feed.origin, self._began_at)
            # It only protects the fork, and makes each optimizer step look for NVML's library.
            os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
        # With no optimizer to go by, the model is known only after the first pass.
        if compiled or self._reporter.steps < 2:
            self._started = True
            self._send_ready()
        check = self._checks.get(self._feed) if self._feed else None
        if self._feed and check and check.message:
            del self._checks[self._feed]
            self.finding("duplicate-samples", check.message)
        self._reporter.add_steps(steps)

    def _send_ready(self) -> None:
        feed, readback = self._feed, self._job.read_back()
        feeds.read_back(feed, self._job.device.type == "cuda", readback)
        self._reporter.ready(
            {
                **vars(readback),
                "device": report.describe(self._job.device),
                "loader": feed and feed.shape(self._accumulation),
                "loader_key": feed and feed.origin and feed.origin.key,
                "compile_s": self._compile_s or None,
                "other_ranks": ranks.count() - 1,
                "timed_by_device": self._job.device.type == "cuda",
            }
        )

    def _crash(self, original: Call, kind: type, error: BaseException, traceback: Any) -> None:
        original(kind, error, traceback)
        if os.getpid() == self._pid:
            failure = failures.classify(error, self._job.config)
            if ranks.lost_a_peer(error):
                self._reporter.fail_unless_another_does(*failure)
            self._reporter.fail(*failure)

    def _finish(self) -> None:
        if os.getpid() == self._pid:
            self._settle()
            self._clock.end_epoch()
            self._reporter.flush()
            self._inspector.report(self._feed)
            self._reporter.send_all()
