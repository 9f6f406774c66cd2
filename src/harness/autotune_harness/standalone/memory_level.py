"""How much memory this process holds, read quickly enough to do it in every step."""

from __future__ import annotations

import mmap
import sys
from typing import NamedTuple

import torch


class MemoryLevel(NamedTuple):
    host_bytes: int
    # On the cards: what the allocator has reserved, and what tensors hold.
    reserved_bytes: int
    tensor_bytes: int


def memory_level() -> MemoryLevel | None:
    """`None` where the system does not tell."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as pages:
            host_bytes = int(pages.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        if sys.platform != "darwin":
            return None
        import resource

        host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    statistics = [torch.cuda.memory_stats_as_nested_dict(card) for card in cards]
    reserved, allocated = (
        sum(each[name]["all"]["current"] for each in statistics)
        for name in ("reserved_bytes", "allocated_bytes")
    )
    return MemoryLevel(host_bytes, reserved, allocated)
