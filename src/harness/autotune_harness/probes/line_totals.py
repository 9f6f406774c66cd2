"""Adds up the spans of a traced thread, and of the loader's workers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ..protocol.profile import Component
from ..pytorch.timeline import device_seconds, device_time
from .line_spans import Overhead, Span, Stack

# The calibration is rough, so a span keeps at least this share of its time.
_LEAST_KEPT_SHARE = 0.05
_MOST_INTERVALS = 2000
# About what autograd takes to run one node, apart from its kernels.
_NODE_S = 4e-6

BACKWARD = Component("backward", "backward", "torch")


class Key(NamedTuple):
    stack: Stack
    activity: str
    component: Component | None
    # The loader's worker that ran it, or 0.
    worker: int


@dataclass
class Time:
    seconds: float = 0.0
    native_s: float = 0.0
    spans: int = 0
    # The nodes that it has added to autograd's graphs.
    nodes: int = 0
    # How many calls of `LineTotals.add` had it.
    steps: int = 0


@dataclass
class LineTotals:
    times: dict[Key, Time] = field(default_factory=dict)
    # The first spans, each with its start and length, for a trace.
    intervals: list[tuple[Key, float, float]] = field(default_factory=list)

    def add(self, spans: list[Span], overhead: Overhead, worker: int) -> None:
        """The last span only ends the one before. The device must have done all their work."""
        seen = set()
        for span, following in zip(spans, spans[1:]):
            if span.activity is None:
                continue
            key = Key(span.stack, span.activity, span.component, worker)
            whole_s = device_seconds([(span.began, following.began)])
            spent_s = max(0.0, whole_s - (following.tracing_s - span.tracing_s))
            native_s = following.native_s - span.native_s
            of_calls_s = overhead.call_s * (following.calls - span.calls)
            added_s = overhead.span_s + min(of_calls_s, overhead.most_share_of_calls * spent_s)
            own_s = max(spent_s - added_s, _LEAST_KEPT_SHARE * spent_s)
            time = self.times.get(key) or self.times.setdefault(key, Time())
            time.seconds += own_s
            time.native_s += min(native_s, own_s)
            time.spans += 1
            time.nodes += following.nodes - span.nodes
            seen.add(key)
            if len(self.intervals) < _MOST_INTERVALS:
                self.intervals.append((key, float(device_time(span.began)), whole_s))
        for key in seen:
            self.times[key].steps += 1

    def share_of_backward(self, part: Collection[Time]) -> float:
        """Estimates the share of the backward pass that is for the graph of some of the times."""
        whole = [time for time in self.times.values() if time.nodes]
        nodes = sum(time.nodes for time in part)
        if not nodes:
            return 0.0
        by_time = sum(e.seconds for e in part if e.nodes) / (sum(e.seconds for e in whole) or 1.0)
        by_nodes = nodes / sum(time.nodes for time in whole) * self.overhead_share_of_backward()
        return max(by_time, by_nodes)

    def overhead_share_of_backward(self) -> float:
        """A backward pass is one long native call, however small its operations are."""
        seconds = sum(time.seconds for key, time in self.times.items() if key.component == BACKWARD)
        of_nodes_s = _NODE_S * sum(time.nodes for time in self.times.values())
        return of_nodes_s / seconds if seconds > of_nodes_s else 1.0

    def merge(self, other: LineTotals) -> None:
        for key, time in other.times.items():
            own = vars(self.times.get(key, Time()))
            self.times[key] = Time(**{name: own[name] + each for name, each in vars(time).items()})
        self.intervals += other.intervals[: max(0, _MOST_INTERVALS - len(self.intervals))]
