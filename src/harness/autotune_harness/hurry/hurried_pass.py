"""Runs the script with its model skipped, keeps the time that this has taken, and ends the trial.

The data check, the validation probe and each side of the proof are observers of such a pass.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from ..loop.hooks import LoopHooks
from ..loop.route import Route
from ..pytorch import ranks
from ..reporting import failures
from . import ending
from .shortcuts import SKIP_MODEL, Shortcuts
from .skipped_model import SkippedModel, StandInGradients

# What has ended a pass, as `Ending` in `src/protocol/proof.rs`.
SCRIPT, LOOP, STOPPED, ERROR = "script", "loop", "stopped", "error"


class Observer(Protocol):
    def survives(self, error: BaseException, is_held_back: bool) -> bool:
        """Whether the results so far are to be reported. Otherwise the trial fails."""

    def report(self, ended_by: str, error: str | None) -> None:
        """Sends the results. It is called once, however the pass ends."""


class HurriedPass:
    """Until `begin` is called, the pass only waits for the script's end."""

    def __init__(self, observer: Observer, loop: LoopHooks, shortcuts: Shortcuts) -> None:
        self._observer, self.loop, self.shortcuts = observer, loop, shortcuts
        self.reporter, self.patches = shortcuts.reporter, shortcuts.patches
        self.has_begun = self.skips = self._is_over = False
        self.clock_started_at: float | None = None
        self.patches.at_exit(lambda: self._end(LOOP if self.reporter.in_block else SCRIPT))

    @property
    def spent_s(self) -> float:
        """The time since `start_clock`, against which an observer checks its limits."""
        return perf_counter() - self.clock_started_at if self.clock_started_at else 0.0

    def start_clock(self, ago_s: float = 0.0) -> None:
        self.clock_started_at = perf_counter() - ago_s

    def begin(self, wants_skip: Callable[[], bool]) -> None:
        """From now on, a model's call in training is skipped whenever `wants_skip` says so."""
        loop, patches, self.has_begun = self.loop, self.patches, True
        # DDP needs every gradient, and ranks must agree on each epoch's length.
        self.skips = self.shortcuts.allows(SKIP_MODEL) and not ranks.has_peers()

        def may_skip() -> bool:
            return self.skips and wants_skip() and self.shortcuts.take(SKIP_MODEL)

        def skip(route: Route) -> None:
            route.wrap("skipping", SkippedModel(route, loop.optimizers, may_skip), patches)

        loop.models.for_each(skip, patches)
        if self.skips:
            loop.subscribe(StandInGradients(loop), patches)
        ending.on_error(self.reporter, patches, self._recover)

    def stop(self) -> None:
        """The observer has seen enough, or is out of time. Only rank 0 decides that."""
        if self.reporter.leads:
            self._end(STOPPED)

    def _recover(self, error: BaseException, is_held_back: bool) -> bool:
        if survives := self._observer.survives(error, is_held_back):
            self._end(ERROR, failures.classify(error, self.reporter.start.config).message)
        return survives

    def _end(self, ended_by: str, error: str | None = None) -> None:
        if not self._is_over:
            self._is_over = True
            self._observer.report(ended_by, error)
        if ended_by in (STOPPED, ERROR):
            self.reporter.end()
