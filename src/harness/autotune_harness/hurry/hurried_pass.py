"""Runs the script with its model skipped, keeps the time that this has taken, and ends the trial.

The data check, the validation probe and each side of the proof are observers of such a pass.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from ..base.monkey_patches import MonkeyPatches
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
    def __init__(
        self, observer: Observer, loop: LoopHooks, shortcuts: Shortcuts, patches: MonkeyPatches
    ) -> None:
        self._observer, self._loop, self._patches = observer, loop, patches
        self.shortcuts, self._reporter = shortcuts, shortcuts.reporter
        self.clock_started_at: float | None = None
        self._is_over = False
        patches.at_exit(lambda: self._end(LOOP if self._reporter.in_block else SCRIPT))

    @property
    def skips_model(self) -> bool:
        # DDP needs every gradient, and ranks must agree on each epoch's length.
        return self.shortcuts.allows(SKIP_MODEL) and not ranks.has_peers()

    @property
    def spent_s(self) -> float:
        """The time since `start_clock`, against which an observer checks its limits."""
        return perf_counter() - self.clock_started_at if self.clock_started_at else 0.0

    def start_clock(self, ago_s: float = 0.0) -> None:
        self.clock_started_at = perf_counter() - ago_s

    def begin(self, wants_skip: Callable[[], bool]) -> None:
        """From now on, a model's call in training is skipped whenever `wants_skip` says so."""
        loop, patches, skips = self._loop, self._patches, self.skips_model

        def may_skip() -> bool:
            return skips and wants_skip() and self.shortcuts.take(SKIP_MODEL)

        def skip(route: Route) -> None:
            route.wrap("skipping", SkippedModel(route, bool(loop.optimizers), may_skip), patches)

        loop.models.for_each(skip, patches)
        if skips:
            loop.subscribe(StandInGradients(loop), patches)
        ending.on_error(self._reporter, patches, self._recover)

    def stop(self) -> None:
        """The observer has seen enough, or is out of time. Only rank 0 decides that."""
        if self._reporter.leads:
            self._end(STOPPED)

    def _recover(self, error: BaseException, is_held_back: bool) -> bool:
        if survives := self._observer.survives(error, is_held_back):
            self._end(ERROR, failures.classify(error, self._reporter.start.config).message)
        return survives

    def _end(self, ended_by: str, error: str | None = None) -> None:
        if not self._is_over:
            self._is_over = True
            self._observer.report(ended_by, error)
        if ended_by in (STOPPED, ERROR):
            self._reporter.end()
