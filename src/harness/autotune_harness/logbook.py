"""Times a real run and sends `autotune` the totals. It never waits, and never fails the script."""

from __future__ import annotations

import atexit
import contextlib
import json
import math
import os
import socket
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader, dataloader

from . import compiling, ranks, report
from .clock import Clock, Step, TimedStep
from .patching import Call, wrap
from .timeline import Timeline

_SEND_EVERY_S = 0.25
# After this many passes with no batch from the loader, each pass counts as a step.
_UNFED_PASSES = 16
# As `Span` in `src/trial/timeline.rs`. Each step counts as one sample.
_FIELDS = ("samples", "train_s", "wait_s", "paused_s", "one_off_s", "epochs")


class Sender:
    """Adds up steps, and keeps adding for as long as `autotune` does not read."""

    def __init__(self, path: str, device: Callable[[], torch.device]) -> None:
        self._path, self._device = path, device
        self._socket: socket.socket | None = None
        self._span: dict[str, float] = dict.fromkeys(_FIELDS, 0)
        self._unsent = b""
        self._due = 0.0
        self._graphs = -1

    def add(self, steps: list[Step]) -> None:
        span, graphs = self._span, compiling.graphs()
        for step in steps:
            span["paused_s"] += step.paused_s
            span["epochs"] += step.epoch_start and self._graphs >= 0
            if graphs != self._graphs:
                span["one_off_s"] += step.duration_s
            else:
                span["samples"] += 1
                span["train_s"] += step.duration_s
                span["wait_s"] += step.wait_s
        self._graphs = graphs
        if perf_counter() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._graphs < 0:
            return
        self._due = perf_counter() + _SEND_EVERY_S
        if self._socket is None:
            if ranks.own() > 0:
                # The ranks move in step, so the first one's record is the job's.
                self._due = math.inf
                return
            device = self._device()
            # Describing the CPU asks whether there is a GPU, which would start the driver.
            self._about = report.describe(device) if device.type == "cuda" else {"id": device.type}
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.setblocking(False)
            self._socket.connect(self._path)
        if not self._unsent:
            entry = {"pid": os.getpid(), "device": self._about, "span": self._span}
            self._unsent, self._span = json.dumps(entry).encode() + b"\n", dict.fromkeys(_FIELDS, 0)
        with contextlib.suppress(BlockingIOError):
            # A script may have given SIGPIPE its default action back.
            sent = self._socket.send(self._unsent, getattr(socket, "MSG_NOSIGNAL", 0))
            self._unsent = self._unsent[sent:]

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()


class Logbook:
    """Reads only the time: no batch and no loss."""

    def __init__(self, sender: Sender, timeline: Timeline, trains: Callable[[Any], bool]) -> None:
        self._sender, self._time, self._trains = sender, timeline, trains
        self._clock = Clock(self._release)
        self._keeping = True
        self._loading = False
        self._unfed = _UNFED_PASSES
        wrap(DataLoader, "__iter__", self._iterate)
        wrap(dataloader._BaseDataLoaderIter, "__next__", self._fetch)
        wrap(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", self._stop_workers)
        os.register_at_fork(after_in_child=self._give_up)
        atexit.register(self._finish)

    def backward(self) -> None:
        now = self._mark()
        self._keep(self._clock.work, now, True)
        self._unfed += 1
        if self._unfed > _UNFED_PASSES:
            self._keep(self._clock.batch, now, (now, now), 1, None)

    def update(self) -> None:
        self._keep(self._clock.work, self._mark())

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        # With a loader, validation shows as another loader or as the gap between epochs.
        if self._unfed < _UNFED_PASSES:
            return call(*args, **kwargs)
        began = self._mark()
        result = call(*args, **kwargs)
        self._keep(self._clock.aside, began, self._mark())
        return result

    def _iterate(self, original: Call, loader: Any) -> Any:
        trains, began = self._trains(loader), self._mark()
        iterator = original(loader)
        if trains:
            self._keep(setattr, iterator, "_autotune_trains", True)
        if not self._loading:
            self._keep(
                self._clock.restart if trains else self._clock.aside, began, self._time.now()
            )
        return iterator

    def _fetch(self, original: Call, iterator: Any) -> Any:
        # A dataset may read a loader of its own.
        if self._loading:
            return original(iterator)
        trains, asked = hasattr(iterator, "_autotune_trains"), self._mark()
        self._loading = True
        try:
            batch = original(iterator)
        except StopIteration:
            if trains:
                self._keep(self._clock.exhausted, asked, self._time.now())
            raise
        finally:
            self._loading = False
        if trains:
            self._unfed = 0
            self._keep(self._clock.batch, asked, (asked, self._time.now()), 1, None)
        else:
            self._keep(self._clock.aside, asked, self._time.now())
        return batch

    def _stop_workers(self, original: Call, iterator: Any) -> None:
        # The interpreter may be shutting down, and this module's names with it.
        if not self._keeping or self._loading or not hasattr(iterator, "_autotune_trains"):
            original(iterator)
            return
        began = self._time.now()
        original(iterator)
        self._keep(self._clock.wind_down, began, self._time.now())

    def _mark(self) -> float:
        return self._time.mark() if self._keeping else perf_counter()

    def _release(self, steps: list[TimedStep]) -> None:
        self._time.when_done(lambda: self._sender.add([step.measure() for step in steps]))
        self._time.poll()

    def _keep(self, note: Call, *args: Any) -> None:
        """`autotune` may be gone, and the script may load from several threads at once."""
        if self._keeping:
            try:
                note(*args)
            except (OSError, AttributeError, LookupError, TypeError, RuntimeError):
                self._give_up()

    def _give_up(self) -> None:
        self._keeping = False
        self._sender.close()

    def _finish(self) -> None:
        self._keep(self._clock.end_epoch)
        self._keep(self._sender.flush)
        self._give_up()
