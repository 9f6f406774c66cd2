"""Tells when the work that the script has issued was really done, without waiting for it.

A call that computes on a GPU only queues the work, and returns at once. Python's clock can
therefore be seconds ahead of the training. So each reading of the clock also puts a CUDA event in
the queue. Once the card has passed that event, the reading is moved to the time at which it did.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

import torch

from ..base.monkey_patches import Call, MonkeyPatches

# Pairs of a beginning and an end. A pair in reverse order takes its length away.
Intervals = list[tuple[float, float]]

# A card's clock may run up to 0.01% faster than the host's. Slowing it by more than that keeps our
# estimate early, which the next look at an unfinished event corrects.
_CLOCK_RATIO = 1 - 2e-4
_READ_SLOTS = 64
# A long validation ends no step, and so would otherwise pile its events up.
_MARKS_BEFORE_POLLING = 1024
_POLL_S = 0.002


class _Mark:
    """A place in the queues of the cards."""

    __slots__ = ("done_at", "events")

    def __init__(self, events: list[tuple[_Card, Any]], recorded_at: float) -> None:
        self.events = events
        # The earliest that the cards can have passed the mark, and once they have, when they did.
        self.done_at = recorded_at


class _Moment(float):
    """A reading of the host's clock, with the last mark before it."""

    __slots__ = ("mark",)
    mark: _Mark


def host_seconds(intervals: Intervals) -> float:
    """The total length by Python's clock."""
    total = 0.0
    for began, end in intervals:
        total += end - began
    return total if total > 0 else 0.0


def is_on_card(intervals: Intervals) -> bool:
    """Whether a card was followed when the intervals ended, so that the two clocks can differ."""
    return type(intervals[-1][1]) is _Moment


def device_seconds(intervals: Intervals) -> float:
    """The total length as the device saw it. Call this from an action given to `when_done`."""
    return max(0.0, sum([device_time(end) - device_time(began) for began, end in intervals]))


def device_time(moment: float) -> float:
    """When the device had done all that was issued before a reading of the clock."""
    return max(float(moment), moment.mark.done_at) if type(moment) is _Moment else moment


class _Card:
    """Turns one card's events into times on the host's clock."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._spare: list[Any] = []
        torch.cuda.synchronize(index)
        self._latest_at = perf_counter()
        self._latest = self.record()

    def record(self) -> Any:
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.index))
        return event

    def passed_at(self, event: Any, earliest: float) -> float:
        """When the card passed `event`, which must be complete, and the oldest one not read yet."""
        elapsed_s = _CLOCK_RATIO * self._latest.elapsed_time(event) / 1e3
        self._spare.append(self._latest)
        self._latest, self._latest_at = event, max(earliest, self._latest_at + elapsed_s)
        return self._latest_at


class Timeline:
    """With no card to follow, a timeline is Python's clock, and runs each action at once."""

    def __init__(self, patches: MonkeyPatches) -> None:
        self._capture_watch = patches.part("timeline")
        self._cards: list[_Card] = []
        self._last_mark: _Mark | None = None
        # Marks, and the actions that wait for the marks before them.
        self._pending: deque[_Mark | Callable[[], None]] = deque()
        self._polling = threading.RLock()
        self._capturing = False
        self._slots: list[torch.Tensor] = []
        self._retired: list[object] = []
        patches.after_fork(self._leave_cards)

    @property
    def cards(self) -> list[int]:
        return [card.index for card in self._cards]

    def follow(self, indices: Iterable[int]) -> None:
        """Waits once for each new card, to set its clock by the host's."""
        new = [index for index in indices if index not in self.cards]
        if not new or torch.cuda.is_current_stream_capturing():
            return
        if not self._cards:
            self._capture_watch.undo()
            self._capture_watch.wrap(torch.cuda.CUDAGraph, "capture_begin", self._begin_capture)
            self._capture_watch.wrap(torch.cuda.CUDAGraph, "capture_end", self._end_capture)
            self._slots = list(torch.zeros(_READ_SLOTS, device="cpu").pin_memory())
        self._cards = [*self._cards, *map(_Card, new)]

    def mark(self) -> float:
        """The time now, at the end of all the work that has been issued."""
        if not self._cards:
            return perf_counter()
        if not self._capturing:
            recorded_at = perf_counter()
            self._last_mark = _Mark([(card, card.record()) for card in self._cards], recorded_at)
            self._pending.append(self._last_mark)
            if len(self._pending) > _MARKS_BEFORE_POLLING:
                self.poll()
        return self.now()

    def now(self) -> float:
        """A cheaper `mark`, for where no work has been issued since the last one."""
        if self._last_mark is None:
            return perf_counter()
        moment = _Moment(perf_counter())
        moment.mark = self._last_mark
        return moment

    def when_done(self, action: Callable[[], None]) -> None:
        """Has `poll` call `action` once the cards have passed every mark so far."""
        if self._cards:
            self._pending.append(action)
        else:
            action()

    def read(self, value: torch.Tensor, take: Callable[[float], None]) -> None:
        """Calls `take` with a tensor's one value, once a card has computed it. The value is copied
        at once, since a CUDA graph reuses its outputs. It is dropped if too many are on the way."""
        if not value.is_cuda:
            self.when_done(lambda: take(value.item()))
        elif self._slots and not self._capturing:
            slot = self._slots.pop()
            slot.copy_(value.detach().reshape(()), non_blocking=True)
            self.mark()

            def arrived() -> None:
                take(slot.item())
                self._slots.append(slot)

            self.when_done(arrived)

    def poll(self) -> bool:
        """Runs the actions that are due, and says whether a card still has work. Any thread may
        call it, and it never waits for a card."""
        with self._polling:
            while self._pending and self._cards and not self._capturing:
                entry = self._pending[0]
                if isinstance(entry, _Mark) and not _has_passed(entry):
                    return True
                self._pending.popleft()
                if not isinstance(entry, _Mark):
                    entry()
        return False

    def finish(self) -> None:
        """Polls until every action has run, or a card has failed."""
        with contextlib.suppress(RuntimeError):
            while self.poll():
                time.sleep(_POLL_S)

    def unfollow(self) -> None:
        """Waits for the cards, and is Python's clock from then on."""
        self.finish()
        self._last_mark = None
        self._leave_cards()

    def _begin_capture(self, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        """While a CUDA graph is captured, asking about an event from any thread would break it."""
        with self._polling:
            self._capturing = True
        return original(*args, **kwargs)

    def _end_capture(self, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            self._capturing = False

    def _leave_cards(self) -> None:
        """A fork may not use CUDA, not even to destroy an event, so the events are kept."""
        self._retired += [self._cards, self._slots]
        self._cards, self._slots = [], []


def _has_passed(mark: _Mark) -> bool:
    asked_at = perf_counter()
    if not all(event.query() for _, event in mark.events):
        # With several cards, the query does not say which one is still at work.
        if len(mark.events) == 1:
            mark.done_at = asked_at
        return False
    mark.done_at = max(card.passed_at(event, mark.done_at) for card, event in mark.events)
    mark.events = []
    return True
