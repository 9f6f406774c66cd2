"""Cuts a thread's time into spans, each on one line of the user's code and for one activity.

Python's tracing is used and not a sampling timer, because a timer's signal is handled only some
instructions after a long call into C, which may be on the next line.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

from ..base import callsites
from ..base.callsites import Line
from ..base.line_tracer import LineTracer

# What a moment's work is for. `src/protocol/profile.rs` explains them.
LOADER, MODEL, VALIDATION, OTHER = "loader", "model", "validation", "other"
# The user's lines that are running, outermost first.
Stack = tuple[Line, ...]

# Calls of the harness, and calls that any activity may make, do not show the activity.
_HARNESS, _UNTELLING = "harness", "untelling"
_OF_THE_MODEL = ("torch.nn.", "torch.optim.", "torch.distributed.")
_NOT_COMPUTING = ("torch.serialization", "torch.utils.", "torch.cuda.memory")
_CALIBRATION_LINES, _CALIBRATION_ROUNDS = 300, 3


class Span(NamedTuple):
    """A span lasts until the next one begins."""

    began: float
    stack: Stack
    activity: str | None
    # The number of calls of library functions before the span began.
    calls: int


class SpanTracer(LineTracer):
    """The activity is `forced`, or else that of the library that the line calls, or else `usual`.
    Call `mark` after changing either."""

    def __init__(self, clock: Callable[[], float], usual: str | None) -> None:
        self.spans: list[Span] = []
        self.usual, self._clock = usual, clock
        self.forced: str | None = None
        self._stack: Stack = ()
        self._called: str | None = None
        self._calls = 0
        # The frame whose calls are those of the running line.
        self._caller: FrameType | None = None
        # For each of the user's frames, the `_stack`, `_called` and `_caller` around it.
        self._outer: dict[FrameType, tuple[Stack, str | None, FrameType | None]] = {}
        self._kinds: dict[str, str] = {}

    def start(self, running: Iterable[FrameType] = ()) -> None:
        """The outermost of the `running` frames comes first."""
        for frame in running:
            self.on_event(frame, "line", None)
        self._caller = None
        super().start(self._outer)
        self.mark()

    def stop(self) -> None:
        self.mark()
        super().stop()
        self._caller, self._outer = None, {}

    def mark(self) -> None:
        if self.is_on:
            activity = self.usual and (self.forced or self._called or self.usual)
            if self.usual == VALIDATION and activity != LOADER:
                activity = VALIDATION
            self.spans.append(Span(self._clock(), self._stack, activity, self._calls))

    def on_event(self, frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        outer, called, _ = self._outer.setdefault(frame, (self._stack, self._called, self._caller))
        # A generator goes on in the middle of a line.
        if event == "call" and not code.co_flags & inspect.CO_GENERATOR:
            return
        if event == "return":
            self._stack, self._called, self._caller = self._outer.pop(frame)
        elif event != "exception":
            self._stack = (*outer, (code.co_filename, frame.f_lineno))
            self._called, self._caller = called if called == MODEL else None, frame
        self.mark()

    def on_library_call(self, frame: FrameType) -> None:
        self._calls += 1
        if frame.f_back is self._caller:
            file = frame.f_code.co_filename
            kind = self._kinds.get(file) or self._kinds.setdefault(file, _kind_of(frame))
            if kind is _HARNESS:
                self._caller = frame
            elif kind is not _UNTELLING and self._called not in (kind, MODEL):
                self._called = kind
                self.mark()


def _kind_of(frame: FrameType) -> str:
    """The activity that a call of a library's function stands for."""
    module = str(frame.f_globals.get("__name__"))
    if callsites.is_harness(frame):
        return _HARNESS
    if module.startswith(_OF_THE_MODEL):
        return MODEL
    computes = module.partition(".")[0] in ("torch", "contextlib", "einops")
    return _UNTELLING if computes and not module.startswith(_NOT_COMPUTING) else OTHER


class Overhead(NamedTuple):
    """What tracing adds to each span, and to each call of a library's Python function."""

    span_s: float
    call_s: float

    @staticmethod
    def measure() -> Overhead:
        lines = compile(f"for _ in range({_CALIBRATION_LINES}):\n 0", "calibration", "exec")
        nested = [{"a": [number, (number, [])]} for number in range(_CALIBRATION_LINES // 10)]
        added_s, spans = _added_by_tracing(lambda: exec(lines))
        span_s = added_s / len(spans)
        added_s, spans = _added_by_tracing(lambda: copy.deepcopy(nested))
        return Overhead(span_s, added_s / spans[-1].calls)


def _added_by_tracing(work: Callable[[], object]) -> tuple[float, list[Span]]:
    plain, traced = [], []
    for _ in range(_CALIBRATION_ROUNDS):
        began, tracer = perf_counter(), SpanTracer(perf_counter, OTHER)
        work()
        plain.append(perf_counter() - began)
        tracer.start()
        work()
        tracer.stop()
        traced.append(tracer.spans[-1].began - tracer.spans[0].began)
    return max(0.0, min(traced) - min(plain)), tracer.spans
