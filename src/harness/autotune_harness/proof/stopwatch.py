"""A clock that leaves out the time that the proof's own checks take."""

from __future__ import annotations

from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self.since, self.stopped_s = perf_counter(), 0.0

    def take_s(self) -> float:
        """The running time since the previous call."""
        before, self.since = self.since, perf_counter()
        return self.since - before

    def stopped(self) -> _Pause:
        return _Pause(self)


class _Pause:
    """Stops the clock in a `with`. A generator's context manager is too slow for every step."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch, self._running_s = stopwatch, stopwatch.take_s()

    def __enter__(self) -> None:
        """The clock has stopped already."""

    def __exit__(self, *_: object) -> None:
        stopwatch, now = self._stopwatch, perf_counter()
        stopwatch.stopped_s += now - stopwatch.since
        stopwatch.since = now - self._running_s
