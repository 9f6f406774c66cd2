"""Keeps a script that has been hurried on from publishing its barely trained model."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..base.patches import Call, Patches
from ..loop.hooks import LoopHooks
from .shortcuts import SHORT_EPOCHS, SKIP_MODEL, Shortcuts

# The audit events by which a script can reach beyond its own files.
_OUTWARD = {"http.client.send", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}


class PublishingGuard:
    """Once the training has been cut short, `leave` ends the trial before a connection or a program
    is started anywhere but in a loader or the model."""

    def __init__(
        self, loop: LoopHooks, shortcuts: Shortcuts, leave: Callable[[], NoReturn], patches: Patches
    ) -> None:
        self._shortcuts, self._leave, self._pid = shortcuts, leave, os.getpid()
        self._may_start_programs = False
        # The compiler starts programs, in either pass.
        loop.models.for_each(
            lambda route: route.wrap("compiling", self.call_trusted, patches), patches
        )
        patches.wrap(torch.autograd, "backward", self.call_trusted)
        patches.audit_until_undone(self._audit)

    def call_trusted(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a loader or the model, which may start programs and open connections."""
        before, self._may_start_programs = self._may_start_programs, True
        try:
            return call(*args, **kwargs)
        finally:
            self._may_start_programs = before

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _OUTWARD and not (event == "socket.connect" and isinstance(args[1], tuple)):
            return
        hurried = self._shortcuts.taken & {SHORT_EPOCHS, SKIP_MODEL}
        if hurried and not self._may_start_programs and os.getpid() == self._pid:
            if threading.current_thread() is threading.main_thread():
                self._leave()
            raise PermissionError("autotune cut the training short, so nothing may be published")
