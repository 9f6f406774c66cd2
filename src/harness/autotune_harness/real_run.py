"""Applies the winning settings for the whole of a real training run."""

from __future__ import annotations

import json
import sys
from typing import Any

import torch

from . import boot
from .job import Job, Listener
from .logbook import Logbook, Sender
from .patching import Call

_LOADER_KNOBS = {"num_workers", "prefetch_factor", "persistent_workers", "pin_memory", "batch_size"}
# By then the model has been called with its knobs, even if no optimizer pointed to it.
_CHECKED_PASS = 2


class RealRun(Listener):
    def __init__(self, settings: str) -> None:
        self._settings = json.loads(settings)
        self._passes = 0
        self._engaged = False
        self._loader_found = False

    def attach(self) -> None:
        self._job = Job(lambda _: self._engage())
        # From the start, so that whatever the script derives from the batch size is right.
        self._job.loaders.configure(self._settings["config"], self._settings["loader_key"])
        sender = Sender(self._settings["socket"], lambda: self._job.device)
        self._logbook = Logbook(sender, self._job.timeline, self._trains)

    def update(self) -> None:
        self._logbook.update()

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        return self._logbook.evaluate(call, *args, **kwargs)

    def backward(self, loss: torch.Tensor | None) -> None:
        self._logbook.backward()
        self._passes += 1
        if self._passes != _CHECKED_PASS:
            return
        config, effective = self._settings["config"], self._job.read_back().effective
        missed = [
            knob for knob in effective if config.get(knob, effective[knob]) != effective[knob]
        ]
        if self._settings["loader_key"] is not None and not self._loader_found:
            missed += sorted(_LOADER_KNOBS & set(config))
        if missed:
            print(
                f"autotune: could not set {', '.join(missed)}. The script or the machine has "
                "changed since it was tuned; tune it again.",
                file=sys.stderr,
            )

    def _trains(self, loader: Any) -> bool:
        """Called before any loader starts an epoch."""
        origin = self._job.loaders.origin(loader)
        if origin is None or origin.key != self._settings["loader_key"]:
            return False
        self._job.loaders.training = origin
        self._loader_found = True
        self._engage()
        return True

    def _engage(self) -> None:
        if not self._engaged:
            self._engaged = True
            boot.leave_children_alone()
            self._job.configure(self._settings["config"], self._settings["loader_key"], self)
