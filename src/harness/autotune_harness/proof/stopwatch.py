"""A clock that leaves out the time that the proof's own checks take."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self._since = perf_counter()
        self._running_s = 0.0

    def take_s(self) -> float:
        """The running time since the previous call."""
        now = perf_counter()
        seconds, self._running_s, self._since = self._running_s + now - self._since, 0.0, now
        return seconds

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        before_s = self.take_s()
        try:
            yield
        finally:
            self._running_s, self._since = before_s, perf_counter()
