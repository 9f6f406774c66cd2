"""Follows a thread from one line of the user's code to the next, with Python's `sys.settrace`."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from .callsites import is_library


class LineTracer:
    """A subclass overrides the events that it needs. A thread has one tracer at a time."""

    is_on = False

    def start(self, running: Iterable[FrameType] = ()) -> None:
        """Traces the functions that are called from now on, and the `running` frames."""
        self.is_on = True
        for frame in running:
            frame.f_trace = self._trace
        sys.settrace(self._on_call)

    def stop(self) -> None:
        self.is_on = False
        sys.settrace(None)

    def on_event(self, frame: FrameType, event: str, value: Any) -> None:
        """Hears of a `call`, `line`, `return` or `exception` in one of the user's frames."""

    def on_library_call(self, frame: FrameType) -> bool:
        """Hears of a call of a library's Python function, whose lines are not traced. Says whether
        `on_library_return` is to hear of its end."""
        return False

    def on_library_return(self, frame: FrameType) -> None:
        """Hears that such a function returns, yields or raises."""

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        if not is_library(frame.f_code.co_filename):
            return self._trace(frame, event, value)
        if not self.on_library_call(frame):
            return None
        frame.f_trace_lines = False
        return self._trace_return

    def _trace_return(self, frame: FrameType, event: str, value: Any) -> Any:
        if self.is_on and event == "return":
            self.on_library_return(frame)
        return self._trace_return

    def _trace(self, frame: FrameType, event: str, value: Any) -> Any:
        # A frame keeps this function after `stop`, and calls it again under a later tracer.
        if self.is_on:
            self.on_event(frame, event, value)
        return self._trace


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    trace = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(trace)
