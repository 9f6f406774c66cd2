"""Speaks the trial protocol of `src/trial/protocol.rs` to `autotune`."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
import time
from typing import Any, NoReturn

import torch

from . import cuda
from .channel import Channel, Message, end_group
from .clock import Step, TimedStep
from .feed import COMPARED_STEPS
from .timeline import Intervals, Timeline, device_seconds

_PROTOCOL = 1
# Each message wakes `autotune`, which then competes with the training for a core.
_HOLD_S = 0.1
# The time that another rank gets to end the trial with a better reason.
_DEFERENCE_S = 2.0


class Reporter:
    """A rank other than the first speaks to `src/runner/crew.rs`."""

    def __init__(self, socket: str, timeline: Timeline, rank: int = 0) -> None:
        self._timeline = timeline
        self._channel = Channel(socket)
        self.leads = rank == 0
        if self.leads:
            self._channel.send("hello", protocol=_PROTOCOL, pid=os.getpid())
        else:
            self._channel.send("joined", rank=rank, pid=os.getpid())
        self.start: Message = self._channel.receive()
        self.steps = 0
        # The order to inspect, from its arrival until it is answered.
        self.inspect: Message | None = None
        self._unsent: list[Step] = []
        self._sent_at = 0.0
        self._ready: Message | None = None
        self._sync: Message | None = None
        self._losses_read = 0
        # From a device whose losses can be read only by waiting for it.
        self._unread_losses: list[torch.Tensor] = []
        self._peak_bytes = (0, 0)
        self._follower: threading.Thread | None = None
        # Steps arrive from the main thread, and from the one that follows the cards.
        self._lock = threading.RLock()
        self._unsent_losses: list[float] = []

    def listen(self) -> None:
        """Reads commands on a thread, which also ends the trial when the socket closes."""
        threading.Thread(target=self._listen, name="autotune", daemon=True).start()
        os.register_at_fork(after_in_child=self._channel.close)

    def ready(self, ready: Message) -> None:
        if ready != self._ready:
            self._ready = ready
            self._channel.send("ready", **ready)

    def finding(self, code: str, message: str) -> None:
        self._channel.send("finding", code=code, message=message)

    def inspection(self, facts: Message) -> None:
        self._channel.send("inspection", **facts)

    def phases(self, laps: dict[str, Intervals]) -> None:
        def send() -> None:
            self._channel.send("phases", **{name: device_seconds(laps[name]) for name in laps})

        self._timeline.when_done(send)

    def finish(self) -> NoReturn:
        self.send_all()
        self._channel.send("finished")
        end_group()

    def fail(self, kind: str, message: str) -> NoReturn:
        self.flush()
        self._channel.send("failed", kind=kind, message=message)
        end_group()

    def fail_unless_another_does(self, kind: str, message: str) -> NoReturn:
        time.sleep(_DEFERENCE_S)
        self.fail(kind, message)

    def sync_is_due(self, index: int) -> bool:
        sync = self._sync
        if sync is None or index < sync["step"] or (index - sync["step"]) % max(sync["stride"], 1):
            return False
        if self._sync is sync:
            self._sync = None
        return True

    def add_steps(self, steps: list[TimedStep]) -> None:
        """They are sent once the device has done them."""
        self.steps += len(steps)
        if self._follower is None and self._timeline.cards:
            self._follower = threading.Thread(
                target=self._follow, args=self._timeline.cards[:1], name="autotune", daemon=True
            )
            self._follower.start()
        self._timeline.when_done(functools.partial(self._take_steps, steps))

    def add_loss(self, loss: torch.Tensor) -> None:
        if loss.is_cpu or loss.is_cuda:
            self._timeline.read(loss, functools.partial(self._take_loss, self.steps))
        else:
            # After the compared steps, only the latest is kept.
            self._unread_losses[max(0, COMPARED_STEPS - self._losses_read) :] = [loss.detach()]

    def read_losses(self) -> None:
        """Waits for the device, so it is called only where that costs nothing."""
        losses, self._unread_losses = self._unread_losses, []
        for loss in losses:
            self._take_loss(self.steps, loss.item())

    def flush(self) -> None:
        """Sends what the device has done so far."""
        with self._lock:
            if self._ready is None:
                return
            if self._unsent_losses:
                self._channel.send("losses", values=self._unsent_losses)
            if self._unsent:
                self._send_memory()
                self._channel.send("steps", steps=[vars(step) for step in self._unsent])
            self._unsent, self._unsent_losses, self._sent_at = [], [], time.perf_counter()

    def send_all(self) -> None:
        """For the end of the script, since it waits for the device."""
        self._timeline.finish()
        self.flush()

    def _send_memory(self) -> None:
        # The script may reset torch's own record of the peaks.
        reserved, allocated = map(max, self._peak_bytes, cuda.peak_bytes())
        if (reserved, allocated) != self._peak_bytes:
            self._peak_bytes = reserved, allocated
            self._channel.send("gpu_memory", peak_bytes=reserved, allocated_bytes=allocated)

    def _take_steps(self, steps: list[TimedStep]) -> None:
        with self._lock:
            self._unsent += [step.measure() for step in steps]
        if self._follower is None and time.perf_counter() - self._sent_at >= _HOLD_S:
            self.flush()

    def _take_loss(self, step: int, value: float) -> None:
        if not math.isfinite(value):
            self.fail("diverged", f"the loss became {value} within {step + 1} steps")
        with self._lock:
            if self._losses_read < COMPARED_STEPS:
                self._losses_read += 1
                self._unsent_losses.append(value)

    def _follow(self, card: int) -> None:
        """On a thread of its own, since the script may be waiting for a long queue to empty."""
        # A new thread would otherwise take memory on the first card.
        torch.cuda.set_device(card)
        # The script gets a card's error too, and reports it.
        with contextlib.suppress(RuntimeError):
            while True:
                time.sleep(_HOLD_S)
                self._timeline.poll()
                self.flush()

    def _listen(self) -> None:
        while True:
            command = self._channel.receive()
            if command["type"] == "inspect":
                self.inspect = command
            else:
                self._sync = command


def describe(device: torch.device) -> dict[str, Any]:
    description = {"id": str(device), "torch_version": str(torch.__version__)}
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        uuid = str(card.uuid) if hasattr(card, "uuid") else None
        return {**description, "name": card.name, "uuid": uuid, "memory_bytes": card.total_memory}
    if device.type != "cpu":
        return {**description, "id": device.type}
    if torch.cuda.is_available():
        return {**description, "cpu_reason": "the script keeps its model on the CPU"}
    reason = "PyTorch finds no CUDA device" if torch.version.cuda else "this PyTorch has no CUDA"
    return {**description, "cpu_reason": reason}
