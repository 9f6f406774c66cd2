"""The tracer sees the user's lines, and only those, on any Python. These tests need no torch."""

import sys
import textwrap

from autotune_harness.base.line_tracer import LineTracer, untraced
from autotune_harness.datasets.changing_line import ChangingLine
from autotune_harness.probes.line_callees import OTHER, Callees
from autotune_harness.probes.line_spans import SpanTracer


class Lines(LineTracer):
    def __init__(self):
        self.lines, self.libraries = [], set()

    def on_event(self, frame, event, value):
        if event == "line":
            self.lines.append(frame.f_lineno)

    def on_library_call(self, frame):
        self.libraries.add(frame.f_globals["__name__"])


def run(source, **variables):
    """The source's first line has the number 1."""
    variables.update(sys=sys, textwrap=textwrap, untraced=untraced)
    exec(compile(textwrap.dedent(source).lstrip(), "script.py", "exec"), variables)
    return variables


def test_running_and_later_frames_are_traced_but_not_a_librarys():
    source = """
        def helper():
            return textwrap.dedent("a")
        tracer.start([sys._getframe()])
        helper()
        tracer.stop()
        helper()
    """
    tracer = run(source, tracer=Lines())["tracer"]
    assert tracer.lines == [4, 2, 5]
    assert "textwrap" in tracer.libraries


def test_tracing_goes_on_after_a_pause():
    source = """
        def hidden():
            return 0
        tracer.start([sys._getframe()])
        with untraced():
            hidden()
        tracer.stop()
    """
    lines = run(source, tracer=Lines())["tracer"].lines
    assert (2 in lines, lines[-1]) == (False, 6)


def test_a_generator_goes_on_under_the_line_that_resumes_it():
    source = """
        def numbers():
            yield 1
            yield 2
        tracer.start([sys._getframe()])
        made = numbers()
        next(made)
        next(made)
        tracer.stop()
    """
    tracer = run(source, tracer=SpanTracer(float, OTHER, Callees(), lambda _: None))["tracer"]
    stacks = {tuple(line for _, line in span.stack) for span in tracer.spans}
    assert {(6, 2), (7, 2), (7, 3), (8,)} <= stacks
    assert max(map(len, stacks)) == 2


def test_the_line_that_changes_a_value_is_named():
    source = """
        def change():
            state.append(1)
            return 0
        found = ChangingLine(state.__len__)
        unrelated = 0
        change()
    """
    assert run(source, state=[], ChangingLine=ChangingLine)["found"].site == "script.py:2"
    assert sys.gettrace() is None
