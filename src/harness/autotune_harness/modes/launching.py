"""Follows the processes that a launcher starts to do the training, such as torchrun's ranks."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ..base import env
from ..base.monkey_patches import Call, MonkeyPatches
from ..protocol.channel import Channel, end_group
from ..protocol.ranks import ChildTrains, Died


def _identity(variables: Mapping[str, str]) -> tuple[str | None, str | None]:
    return variables.get("LOCAL_RANK"), variables.get("TORCHELASTIC_RUN_ID")


class RankLauncher:
    """Each rank gets `variables`, which this process may have withheld from its other children.
    While tuning, the death of a rank is reported."""

    def __init__(
        self, subprocess: ModuleType, variables: dict[str, str], patches: MonkeyPatches
    ) -> None:
        self._variables, self._socket = variables, variables.get(env.RANKS)
        patches.wrap(subprocess.Popen, "__init__", self._start)

    def _start(self, original: Call, process: Any, /, *args: Any, **options: Any) -> None:
        given = options.get("env") or {}
        is_rank = "LOCAL_RANK" in given and _identity(given) != _identity(os.environ)
        if is_rank:
            options["env"] = {**given, **self._variables}
        if not is_rank or self._socket is None:
            original(process, *args, **options)
            return
        # In one process group, one signal stops all ranks and none can be left behind.
        options.pop("start_new_session", None)
        original(process, *args, **options)
        # A launcher that saw a failure would restart the job, or bury the cause under its report.
        process.poll = lambda: 0 if process.returncode == 0 else None
        arguments = (process, int(given["LOCAL_RANK"]), self._socket)
        threading.Thread(target=_watch, args=arguments, name="autotune", daemon=True).start()


def announce_training(torch: ModuleType, socket: str, patches: MonkeyPatches) -> None:
    """Tells `autotune` of this process's first backward pass."""
    unused = [socket]

    def announce(*_: Any) -> None:
        with contextlib.suppress(IndexError, OSError):
            Channel(unused.pop()).send(ChildTrains())

    patches.call_before(torch.autograd, "backward", announce)


def _watch(process: Any, rank: int, socket: str) -> None:
    code = process.wait()
    if code != 0:
        try:
            Channel(socket).send(Died(rank, code))
        finally:
            end_group()
