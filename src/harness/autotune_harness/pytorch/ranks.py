"""This process's place in a job of several ranks. Rank 0 leads a trial, and the others follow."""

from __future__ import annotations

import multiprocessing
import os
from typing import Any

from torch import distributed


def has_group() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def spawned_index(process: Any) -> int | None:
    """The number that `torch.multiprocessing.spawn` gives to a process, if it made this one."""
    target = getattr(process, "_target", None)
    by_spawn = getattr(target, "__module__", None) == "torch.multiprocessing.spawn"
    return int(process._args[1]) if by_spawn else None


def own() -> int:
    """This process's rank. The knobs may need it before the process group exists."""
    if has_group():
        return int(distributed.get_rank())
    if _announced() > 1:
        # A launcher may set either variable, and leave the other as it found it.
        return max(int(os.environ.get(name) or 0) for name in ("RANK", "LOCAL_RANK"))
    return spawned_index(multiprocessing.current_process()) or 0


def count() -> int:
    """The number of ranks that train together."""
    return int(distributed.get_world_size()) if has_group() else 1


def has_peers() -> bool:
    spawned = spawned_index(multiprocessing.current_process()) is not None
    return spawned or _announced() > 1 or count() > 1


def spans_machines() -> bool:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or _announced()) < _announced()


def _announced() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)
