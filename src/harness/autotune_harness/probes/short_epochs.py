"""Hurries a script to its validation, by giving each epoch only a few batches."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, RandomSampler

from ..base.patches import Call, Patches
from ..frameworks import known
from ..loop.loaders import Loaders, Origin, streams
from ..loop.tracked_loader import TrackedLoader
from ..protocol.message import Config
from ..protocol.trial import VALIDATION_PREFIX

# A framework may read one batch ahead.
_BATCHES = 2
# The audit events by which a script can reach beyond its own files.
_OUTWARD = {"http.client.send", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}


class ShortEpochs:
    """After a short epoch a script may publish its barely trained model. `leave` ends the probe
    before a connection or a program is started anywhere but in a loader or the model."""

    def __init__(
        self, loaders: Loaders, config: Config, leave: Callable[[], None], patches: Patches
    ) -> None:
        self._loaders, self._key, self._leave = loaders, loaders.training_key, leave
        options = {
            name.removeprefix(VALIDATION_PREFIX): value
            for name, value in config.items()
            if name.startswith(VALIDATION_PREFIX)
        }
        self._pid = os.getpid()
        self._given = 0
        self._cut = self._counted = False
        # True while a loader or the model runs.
        self.may_start_programs = False
        self.within_epoch = False
        # The loaders that were read in the middle of an epoch, which may be for training too.
        self._interleaved: set[str] = set()
        loaders.override(lambda _, origin: origin.key != self._key, options, patches)
        # The training loader's workers would load ahead for nothing, and take validation's cores.
        loaders.override(self._can_do_without_workers, {"num_workers": 0}, patches)
        patches.wrap(DataLoader, "__len__", self._length)
        patches.audit(self._audit)

    def trains(self, tracked: TrackedLoader) -> bool:
        return tracked.origin is not None and tracked.origin.key == self._key

    def begin_epoch(self) -> None:
        self._given, self.within_epoch = 0, True

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        if not self.trains(tracked):
            if self.within_epoch and tracked.origin is not None:
                self._interleaved.add(tracked.origin.key)
            return self.load(take, iterator)
        self._loaders.training = tracked.origin
        self._given += 1
        self.within_epoch = False
        self._cut |= self._given > _BATCHES or (self._counted and self._given == _BATCHES)
        if self._given > _BATCHES:
            raise StopIteration
        batch = self.load(take, iterator)
        self.within_epoch = not (
            self._counted and self._given >= min(_BATCHES, tracked.batches or _BATCHES)
        )
        return batch

    def load(self, call: Call, *args: Any) -> Any:
        self.may_start_programs = True
        try:
            return call(*args)
        finally:
            self.may_start_programs = False

    def unused_loader(self) -> Any:
        """A loader that looks like one for validation, if the script has built any."""
        others = (
            loader
            for loader, origin in self._loaders.built()
            if origin.key not in {self._key, *self._interleaved}
        )
        return min(others, key=lambda each: isinstance(each.sampler, RandomSampler), default=None)

    def _can_do_without_workers(self, loader: Any, origin: Origin) -> bool:
        return origin.key == self._key and loader.worker_init_fn is None and not streams(loader)

    def _length(self, original: Call, loader: Any) -> int:
        length: int = original(loader)
        origin = self._loaders.origin(loader)
        if origin and origin.key == self._key and known.caller().validates_by_length:
            self._counted = True
            return min(length, _BATCHES)
        return length

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _OUTWARD and not (event == "socket.connect" and isinstance(args[1], tuple)):
            return
        if self._cut and not self.may_start_programs and os.getpid() == self._pid:
            if threading.current_thread() is threading.main_thread():
                self._leave()
            raise PermissionError("autotune cut the epochs short, so nothing may be published")
