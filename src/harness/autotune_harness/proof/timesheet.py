"""Gives each moment of the run to the pass that it belongs to, or to the time between passes."""

from __future__ import annotations

from time import perf_counter

from ..loop.hooks import LoopHooks
from .passes import Pass


class Timesheet:
    """A pass has the time from when it is asked for a batch until another one is, or it is over.
    The time of skipped steps goes nowhere, nor does that of the proof's own checks."""

    def __init__(self, loop: LoopHooks) -> None:
        self._loop = loop
        self._since, self.stopped_s = perf_counter(), 0.0
        # For each open `stopped()`, the time before it that is still to be booked.
        self._unbooked_s: list[float] = []
        self.current: Pass | None = None
        # The time outside of all passes: up to the latest step, and since then.
        self.between_s = self.after_s = 0.0
        # The time in all the steps that were timed.
        self.timed_s = 0.0

    def stopped(self) -> Timesheet:
        """Stops the clock in a `with`. A generator's context manager is too slow for every step."""
        return self

    def __enter__(self) -> None:
        self._unbooked_s.append(self._take_s())

    def __exit__(self, *_: object) -> None:
        self.stopped_s += self._take_s()
        self._since -= self._unbooked_s.pop()

    def switch_to(self, following: Pass | None) -> None:
        if following is not self.current:
            self.settle()
            self.current = following

    def settle(self) -> None:
        """Books the time so far, once the device has done what it was given."""
        self._loop.device.synchronize()
        seconds, current = self._take_s(), self.current
        if current is None:
            self.after_s += seconds
        elif current.is_real:
            current.timing.seconds += seconds
            self.timed_s += seconds

    def note_step(self) -> None:
        # What comes before the first step is start-up.
        if self._loop.backward_passes > 1:
            self.between_s += self.after_s
        self.after_s = 0.0

    def _take_s(self) -> float:
        before, self._since = self._since, perf_counter()
        return self._since - before
