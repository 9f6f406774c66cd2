"""A training process's connection to `autotune`, which lasts over all of its trials."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from ..base.monkey_patches import MonkeyPatches
from ..protocol import trial
from ..protocol.channel import Channel, flush_output
from ..protocol.message import Message
from ..protocol.ranks import Joined

_COMMANDS = (trial.Start, trial.Sync, trial.Inspect, trial.CheckData, trial.Stop, trial.StopAt)


class BlockStopped(BaseException):
    """Leaves the copy of the training loop. A script's `except Exception` lets it pass."""


class Connection:
    """The first rank leads: a trial is timed by its steps. Commands are read on a thread, which
    also ends the process when the socket closes."""

    def __init__(self, socket: str, rank: int, patches: MonkeyPatches) -> None:
        self._channel, self.leads = Channel(socket), rank == 0
        self._starts: queue.SimpleQueue[trial.Start] = queue.SimpleQueue()
        # This function is given the commands that belong to the running trial.
        self.on_command: Callable[[Any], None] = lambda _: None
        self.is_stopping = False
        # The block's backward passes so far, and the one after which all ranks stop.
        self._passes = self._last_pass = 0
        self._has_last_pass = threading.Event()
        if not self.leads:
            self.send(Joined(rank, os.getpid()))
        threading.Thread(target=self._listen, name="autotune", daemon=True).start()
        patches.after_fork(self._channel.close)

    def send(self, message: Message) -> None:
        self._channel.send(message)

    def next_start(self) -> trial.Start:
        """Waits for the next trial. A block comes with a log of its own."""
        start = self._starts.get()
        while self._channel.descriptors:
            flush_output()
            log = self._channel.descriptors.pop(0)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.close(log)
        if self.leads:
            self.send(trial.Hello(trial.VERSION, os.getpid()))
        return start

    def count_pass(self) -> bool:
        """Counts a backward pass that has ended, and says whether it is the block's last."""
        self._passes += 1
        return self.is_stopping and self.wait_for_stop() and self._passes >= self._last_pass

    def wait_for_stop(self, timeout_s: float | None = None) -> bool:
        return self._has_last_pass.wait(timeout_s)

    def _listen(self) -> None:
        while True:
            command = self._channel.receive(*_COMMANDS)
            if isinstance(command, trial.Start):
                self.is_stopping, self._passes = False, 0
                self._has_last_pass.clear()
                self._starts.put(command)
            elif isinstance(command, trial.Stop):
                # The flag is set first, so that training cannot get beyond the reported pass.
                self.is_stopping = True
                self.send(trial.Stopping(self._passes + 1))
            elif isinstance(command, trial.StopAt):
                self._last_pass = command.backward_pass
                self._has_last_pass.set()
            else:
                self.on_command(command)
