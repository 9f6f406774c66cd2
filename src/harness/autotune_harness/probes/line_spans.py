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
from typing import Any, NamedTuple, Optional

from torch.autograd import _get_sequence_nr

from ..base.callsites import Line
from ..base.line_tracer import LineTracer
from ..protocol.profile import Component
from .line_callees import HARNESS, LOADER, MODEL, OTHER, UNTELLING, VALIDATION, Callees

# The user's lines that are running, outermost first.
Stack = tuple[Line, ...]
Place = tuple[Stack, Optional[Component]]

# Python reaches its next line or call sooner than this, with a few operations on small tensors too.
# So a longer time without an event is spent in native code, which in a model is a kernel.
_NATIVE_S = 25e-6
# A line that runs this often in one call of its function is in a loop that is worth a look.
_MANY_RUNS = 16
_CALIBRATION_LINES, _CALIBRATION_ROUNDS = 300, 3


class Span(NamedTuple):
    """A span lasts until the next one begins. Its counts are those before it began."""

    began: float
    stack: Stack
    activity: str | None
    component: Component | None
    # The calls of library functions, the time in native code and in the tracer, and graph nodes.
    calls: int
    native_s: float
    tracing_s: float
    nodes: int


class _Around(NamedTuple):
    """The tracer's state around one of the user's frames, and the component of the frame itself."""

    stack: Stack
    called: str | None
    caller: FrameType | None
    component: Component | None
    own_component: Component | None


class SpanTracer(LineTracer):
    """The activity is `forced`, or else that of the library that the line calls, or else `usual`.
    Call `mark` after changing either, or `forced_component`.

    `on_loop` is given each frame that is in a loop of many turns which call nothing opaque."""

    def __init__(
        self,
        clock: Callable[[], float],
        usual: str | None,
        callees: Callees,
        on_loop: Callable[[FrameType], None],
    ) -> None:
        self.spans: list[Span] = []
        self.usual, self._clock, self._callees, self._on_loop = usual, clock, callees, on_loop
        self.forced: str | None = None
        self.forced_component: Component | None = None
        self._stack: Stack = ()
        self._called: str | None = None
        self._component: Component | None = None
        self._calls = self._opaque_calls = 0
        self._native_s, self._tracing_s, self._timed_until = 0.0, 0.0, perf_counter()
        # The frame whose calls are those of the running line.
        self._caller: FrameType | None = None
        self._around: dict[FrameType, _Around] = {}
        # The component around each library frame that has started one.
        self._outer_components: dict[FrameType, Component | None] = {}
        # For each frame and line, its runs, and the opaque calls before the later half of them.
        self._runs: dict[FrameType, dict[int, list[int]]] = {}

    @property
    def place(self) -> Place:
        return self._stack, self.forced_component or self._component

    def start(self, running: Iterable[FrameType] = ()) -> None:
        """The outermost of the `running` frames comes first."""
        for frame in running:
            self.on_event(frame, "line", None)
        self._caller, self.spans = None, []
        super().start(self._around)
        self.mark()

    def stop(self) -> None:
        self.mark()
        super().stop()
        self._caller, self._around, self._outer_components, self._runs = None, {}, {}, {}

    def take_spans(self) -> list[Span]:
        spans, self.spans, self._runs = self.spans, [], {}
        return spans

    def mark(self) -> None:
        if self.is_on:
            self._time_script()
            self._begin_span()

    def on_event(self, frame: FrameType, event: str, value: Any) -> None:
        self._time_script()
        code, around = frame.f_code, self._around.get(frame) or self._enter(frame)
        is_generator = code.co_flags & inspect.CO_GENERATOR
        # A generator goes on in the middle of a line.
        if event == "call" and not is_generator:
            self._time_tracer()
            return
        if event == "return":
            self._stack, self._called, self._caller, self._component, _ = self._around.pop(frame)
            if not is_generator:
                self._runs.pop(frame, None)
        elif event != "exception":
            self._stack = (*around.stack, (code.co_filename, frame.f_lineno))
            self._called = MODEL if around.called == MODEL else None
            self._caller, self._component = frame, around.own_component
            if event == "line":
                self._count_run(frame)
        self._begin_span()

    def on_library_call(self, frame: FrameType) -> bool:
        self._time_script()
        callee, outer = self._callees.of(frame), self._component
        self._calls += 1
        self._opaque_calls += callee.is_opaque
        if frame.f_back is self._caller:
            if callee.activity is HARNESS:
                self._caller = frame
            elif callee.activity is not UNTELLING and self._called not in (callee.activity, MODEL):
                self._called = callee.activity
                self._begin_span()
        component = self._callees.component(frame, callee, outer, self.forced == LOADER)
        if component is None or component is outer:
            self._time_tracer()
            return False
        self._outer_components[frame], self._component = outer, component
        self._begin_span()
        return True

    def on_library_return(self, frame: FrameType) -> None:
        self._component = self._outer_components.pop(frame, self._component)
        self.mark()

    def _enter(self, frame: FrameType) -> _Around:
        callee, outer = self._callees.of(frame), self._component
        self._opaque_calls += callee.is_opaque
        # The user's lines are no part of a library's component that calls them.
        own = outer if outer and outer.package is None else None
        own = self._callees.component(frame, callee, own, self.forced == LOADER) or own
        self._around[frame] = _Around(self._stack, self._called, self._caller, outer, own)
        return self._around[frame]

    def _begin_span(self) -> None:
        activity = self.usual and (self.forced or self._called or self.usual)
        if self.usual == VALIDATION and activity != LOADER:
            activity = VALIDATION
        component, began = self.forced_component or self._component, self._clock()
        self._time_tracer()
        counts = self._calls, self._native_s, self._tracing_s, _get_sequence_nr()
        self.spans.append(Span(began, self._stack, activity, component, *counts))
        self._time_tracer()

    def _time_script(self) -> None:
        """The script has been running until now."""
        now = perf_counter()
        if now - self._timed_until > _NATIVE_S:
            self._native_s += now - self._timed_until
        self._timed_until = now

    def _time_tracer(self) -> None:
        """The tracer has been running until now."""
        now = perf_counter()
        self._tracing_s += now - self._timed_until
        self._timed_until = now

    def _count_run(self, frame: FrameType) -> None:
        runs = self._runs.setdefault(frame, {}).setdefault(frame.f_lineno, [0, 0])
        runs[0] += 1
        if runs[0] == _MANY_RUNS // 2:
            runs[1] = self._opaque_calls
        elif runs[0] == _MANY_RUNS and runs[1] == self._opaque_calls:
            self._on_loop(frame)


class Overhead(NamedTuple):
    """What tracing adds to each span and to each call of a library's Python function, beyond the
    time that the tracer measures itself."""

    span_s: float
    call_s: float
    # The share of the time that tracing takes in a library that only calls Python functions.
    most_share_of_calls: float

    @staticmethod
    def measure() -> Overhead:
        lines = compile(f"for _ in range({_CALIBRATION_LINES}):\n 0", "calibration", "exec")
        nested = [{"a": [number, (number, [])]} for number in range(_CALIBRATION_LINES // 10)]
        plain_s, traced_s, spans = _time_tracing(lambda: exec(lines))
        span_s = (traced_s - plain_s) / len(spans)
        plain_s, traced_s, spans = _time_tracing(lambda: copy.deepcopy(nested))
        return Overhead(span_s, (traced_s - plain_s) / spans[-1].calls, 1 - plain_s / traced_s)


def _time_tracing(work: Callable[[], object]) -> tuple[float, float, list[Span]]:
    """The least time of `work` without tracing, and with it."""
    plain, traced, callees = [], [], Callees()
    for _ in range(_CALIBRATION_ROUNDS):
        tracer, began = SpanTracer(perf_counter, OTHER, callees, lambda _: None), perf_counter()
        work()
        plain.append(perf_counter() - began)
        tracer.start()
        work()
        tracer.stop()
        first, last = tracer.spans[0], tracer.spans[-1]
        traced.append(last.began - first.began - (last.tracing_s - first.tracing_s))
    return min(plain), max(min(plain), min(traced)), tracer.spans
