"""Whether DDP exchanges gradients only in the last pass of each update."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ...base import callsites
from ...base.monkey_patches import MonkeyPatches
from ...loop.hooks import LoopHooks
from ...loop.listener import Listener
from ...protocol.inspection import Waste
from ...pytorch import ranks
from ...standalone import gradient_exchange
from ...standalone.accumulation import UNWATCHED_GRADIENT, GradientWatch, PassCount, UpdateWatch
from ...standalone.identity_map import IdentityMap
from ..fix import Fix, copies_of


class DdpNoSync(Fix):
    def watch(self, patches: MonkeyPatches) -> None:
        self._models: IdentityMap[_Exchanges] = IdentityMap()

        def note_call(model: Any, *_: Any) -> None:
            if not torch.compiler.is_compiling() and torch.is_grad_enabled():
                if (exchanges := self._models.get(model)) is None:
                    exchanges = self._models[model] = _Exchanges(model, self.loop, patches)
                exchanges.is_due |= model.require_backward_grad_sync

        if ranks.has_peers():
            patches.call_before(DistributedDataParallel, "forward", note_call)

    def apply(self, value: bool, patches: MonkeyPatches) -> None:
        if value:
            patches.on_undo("DDP's exchanges", gradient_exchange.exchange_once_per_update())

    def read(self) -> bool:
        return any(copies_of(gradient_exchange, "EXCHANGE_UNDOERS"))

    def detect(self, waits_for_data: bool) -> Waste | None:
        for model, seen in self._models.items():
            if seen.count.usual_length > 1 and not self.read():
                obstacle = gradient_exchange.exchange_obstacle(model)
                if seen.read_at is not None:
                    obstacle = f"the script uses the gradients between two passes ({seen.read_at})"
                detail = f"{seen.count.usual_length} backward passes"
                return Waste(self.name, seen.site, None, detail, obstacle)
        return None


class _Exchanges(Listener):
    """Counts one model's backward passes that exchange gradients."""

    def __init__(self, model: Any, loop: LoopHooks, patches: MonkeyPatches) -> None:
        self._model, self.count, self.is_due = weakref.ref(model), PassCount(), False
        self.site: str | None = None
        # Where the script has used the gradients: since the latest pass, and before another one.
        self._used_at: str | None = None
        self.read_at: str | None = None
        self._gradients = GradientWatch(model.parameters(), self._note_use)
        patches.on_undo("the watch for gradients", self._gradients.stop)
        updates = UpdateWatch(model, self._end_update)
        patches.on_undo("the watch for updates", updates.stop)
        loop.subscribe(self, patches)

    def before_backward(self) -> None:
        model: Any = self._model()
        # A script may drop what an epoch's last passes have left, which is no use of it.
        if (
            self._used_at
            and self.is_due
            and any(UNWATCHED_GRADIENT.__get__(each) is not None for each in model.parameters())
        ):
            self.read_at = self._used_at

    def after_backward(self, loss: torch.Tensor | None) -> None:
        if self.is_due:
            self.is_due, self._used_at, self.site = False, None, self.site or _users_line()
            self.count.begin_pass()
            self._gradients.start()

    def _note_use(self) -> None:
        # Other detectors read the gradients too. The watch's own two frames lie in between.
        if callsites.is_harness(sys._getframe(3)):
            return
        self._gradients.stop()
        self._used_at = _users_line() or "in a library"

    def _end_update(self) -> None:
        self._gradients.stop()
        self._used_at = None
        self.count.end_update()


def _users_line() -> str | None:
    frame = next(callsites.own_frames(), None)
    return callsites.place(frame.f_code.co_filename, frame.f_lineno) if frame else None
