"""Turns the totals of some steps into a `Profile` message."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, field

from ..base import callsites, notebook
from ..base.callsites import Line
from ..protocol.profile import Fault, Interval, Profile, SourceLine, StackTime
from .line_faults import LineFaults
from .line_totals import BACKWARD, LineTotals

_LONGEST_TEXT = 200


@dataclass
class TracedSteps:
    count: int = 0
    own: LineTotals = field(default_factory=LineTotals)
    of_workers: LineTotals = field(default_factory=LineTotals)

    def profile(self, faults: LineFaults) -> Profile:
        totals = LineTotals({**self.own.times, **self.of_workers.times})
        found = faults.in_totals(totals)
        loop_lines = (fault.loop_line for fault in found if fault.loop_line)
        positions = dict.fromkeys([*(e for key in totals.times for e in key.stack), *loop_lines])
        line_numbers = {position: number for number, position in enumerate(positions)}
        numbers = {key: number for number, key in enumerate(totals.times)}
        kernel_share = 1 - totals.overhead_share_of_backward()
        stacks = [
            StackTime(
                [line_numbers[each] for each in key.stack],
                key.activity,
                key.component,
                key.worker,
                time.seconds,
                time.native_s * (kernel_share if key.component == BACKWARD else 1.0),
                time.steps,
            )
            for key, time in totals.times.items()
        ]
        listed = [
            Fault(kind, [numbers[key] for key in keys], line and line_numbers[line], backward_share)
            for kind, keys, line, backward_share in found
        ]
        intervals = [*self.own.intervals, *self.of_workers.intervals]
        first = min((began for _, began, _ in intervals), default=0.0)
        trace = [
            Interval(numbers[key], round(1e6 * (began - first)), round(1e6 * spent_s))
            for key, began, spent_s in intervals
        ]
        return Profile(self.count, list(map(_source_line, positions)), stacks, listed, trace)


def _source_line(position: Line) -> SourceLine:
    (file, line), number, text = position, None, linecache.getline(*position)
    if book := notebook.running.get(file):
        cell, line = book.locate(line)
        number, text = cell.number, cell.line(line)
    return SourceLine(callsites.short_name(file), number, line, text.strip()[:_LONGEST_TEXT])
