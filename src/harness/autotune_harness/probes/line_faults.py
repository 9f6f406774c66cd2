"""Keeps the slow ways of writing code that the line probe has seen, and finds the time of each."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

from ..base.callsites import Line
from ..findings import element_loops
from ..findings.element_loops import ElementLoop
from .line_spans import Place
from .line_totals import Key, LineTotals

# A line of a loop that takes longer than this for each of its spans does real arithmetic.
_MOST_SPAN_S = 300e-6


class Found(NamedTuple):
    """`Fault` in `src/protocol/profile.rs` explains the fields."""

    kind: str
    keys: list[Key]
    loop_line: Line | None = None
    backward_share: float = 0.0


@dataclass
class LineFaults:
    # For each line that was looked at, the loop over elements that it is in.
    loops: dict[Line, ElementLoop | None] = field(default_factory=dict)
    array_lists: set[Place] = field(default_factory=set)
    averages: set[Place] = field(default_factory=set)

    def look_at_loop(self, frame: FrameType) -> None:
        line = frame.f_code.co_filename, frame.f_lineno
        if line not in self.loops:
            self.loops[line] = None
            # An error in a trace function would be raised in the script.
            with contextlib.suppress(Exception):
                self.loops[line] = element_loops.running_in(frame)

    def merge(self, other: LineFaults) -> None:
        self.loops |= {line: loop for line, loop in other.loops.items() if loop}
        self.array_lists |= other.array_lists

    def in_totals(self, totals: LineTotals) -> list[Found]:
        """No time counts for two of them."""
        left, found = dict.fromkeys(totals.times), []
        for fault in self._candidates(totals):
            if keys := [key for key in fault.keys if key in left]:
                found.append(fault._replace(keys=keys))
                left = {key: None for key in left if key not in keys}
        return found

    def _candidates(self, totals: LineTotals) -> Iterator[Found]:
        for kind, places in (("array-list", self.array_lists), ("copied-average", self.averages)):
            yield Found(kind, [key for key in totals.times if (key.stack, key.component) in places])
        # An outer loop comes before the loops inside it.
        for loop in sorted(set(filter(None, self.loops.values()))):
            times = {
                key: time
                for key, time in totals.times.items()
                if any(loop.holds(*line) for line in key.stack)
                and time.seconds < _MOST_SPAN_S * time.spans
            }
            share = totals.share_of_backward(times.values())
            yield Found("element-loop", list(times), (loop.file, loop.first_line), share)
