"""Adds up the spans of a traced thread, and of the loader's workers, as a `Profile` message."""

from __future__ import annotations

import linecache
from collections import Counter
from dataclasses import dataclass, field

from ..base import callsites, notebook
from ..base.callsites import Line
from ..protocol.profile import Interval, Profile, SourceLine, StackTime
from ..pytorch.timeline import device_seconds, device_time
from .line_spans import Overhead, Span, Stack

# The calibration is rough, so a span keeps at least the first share of its time. The second is
# about what tracing takes in a library that does nothing but call Python functions.
_LEAST_KEPT_SHARE, _MOST_SHARE_OF_CALLS = 0.05, 0.6
_MOST_INTERVALS = 2000
_LONGEST_TEXT = 200

# A stack, its activity, and the worker that ran it or 0.
Key = tuple[Stack, str, int]


@dataclass
class LineTotals:
    seconds: dict[Key, float] = field(default_factory=dict)
    # For each key, how many calls of `add` had it.
    steps: Counter[Key] = field(default_factory=Counter)
    # The first spans, each with its start and length, for a trace.
    intervals: list[tuple[Key, float, float]] = field(default_factory=list)

    def add(self, spans: list[Span], overhead: Overhead, worker: int = 0) -> None:
        """The last span only ends the one before. The device must have done all their work."""
        seen = set()
        for span, following in zip(spans, spans[1:]):
            if span.activity is None:
                continue
            key, interval = (span.stack, span.activity, worker), (span.began, following.began)
            spent_s = device_seconds([interval])
            of_calls_s = overhead.call_s * (following.calls - span.calls)
            added_s = overhead.span_s + min(of_calls_s, _MOST_SHARE_OF_CALLS * spent_s)
            own_s = max(spent_s - added_s, _LEAST_KEPT_SHARE * spent_s)
            self.seconds[key] = self.seconds.get(key, 0.0) + own_s
            seen.add(key)
            if len(self.intervals) < _MOST_INTERVALS:
                self.intervals.append((key, float(device_time(span.began)), spent_s))
        self.steps.update(seen)

    def merge(self, other: LineTotals) -> None:
        for key, seconds in other.seconds.items():
            self.seconds[key] = self.seconds.get(key, 0.0) + seconds
        self.steps.update(other.steps)
        self.intervals += other.intervals[: max(0, _MOST_INTERVALS - len(self.intervals))]

    def profile(self, steps: int, others: LineTotals) -> Profile:
        """The message for these totals and for `others`, which are the workers'."""
        seconds, counts = {**self.seconds, **others.seconds}, self.steps + others.steps
        positions = dict.fromkeys(position for stack, _, _ in seconds for position in stack)
        line_numbers = {position: number for number, position in enumerate(positions)}
        numbers = {key: number for number, key in enumerate(seconds)}
        stacks = [
            StackTime([line_numbers[each] for each in key[0]], key[1], key[2], total, counts[key])
            for key, total in seconds.items()
        ]
        intervals = [*self.intervals, *others.intervals]
        first = min((began for _, began, _ in intervals), default=0.0)
        trace = [
            Interval(numbers[key], round(1e6 * (began - first)), round(1e6 * spent_s))
            for key, began, spent_s in intervals
        ]
        return Profile(steps, list(map(_source_line, positions)), stacks, trace)


def _source_line(position: Line) -> SourceLine:
    (file, line), number, text = position, None, linecache.getline(*position)
    if book := notebook.running.get(file):
        cell, line = book.locate(line)
        number, text = cell.number, cell.line(line)
    return SourceLine(callsites.short_name(file), number, line, text.strip()[:_LONGEST_TEXT])
