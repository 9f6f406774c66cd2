"""How much memory a device has to spare for activations, and how much a training step takes."""

from __future__ import annotations

import math
import os
import resource
import sys
import time

import torch

from .free_memory import host_memory
from .memory_level import memory_level

# This share of the memory is left for fragmentation, and for what no step has shown yet.
_UNUSED_SHARE = 0.15
# Asking the system what is free takes longer than a small layer does.
_FREE_MEMORY_PERIOD_S = 0.25


class ActivationRoom:
    """The memory of one CUDA card, or of the host."""

    def __init__(self, device: torch.device) -> None:
        self._device, self.is_card = device, device.type == "cuda"
        self._lowest_bytes, self._highest_bytes = self.used_bytes(), 0
        self._limit_bytes, self._limit_read_at = 0.0, -math.inf
        # The memory in use at the latest question, and when that last began to rise.
        self._latest_bytes = self._rising_from_bytes = self._lowest_bytes

    def used_bytes(self) -> int:
        if self.is_card:
            return self._tensor_bytes("current")
        level = memory_level()
        return 0 if level is None else level.host_bytes

    def spare_bytes(self) -> float:
        """What a forward pass has kept so far counts twice. So it never takes more than half of the
        room, and leaves the rest to what a job may add later, such as a second loss."""
        used, now = self.used_bytes(), time.monotonic()
        if used <= self._latest_bytes:
            self._rising_from_bytes = used
        self._latest_bytes = used
        self._lowest_bytes = min(self._lowest_bytes, used)
        if now - self._limit_read_at > _FREE_MEMORY_PERIOD_S:
            self._limit_bytes = (1 - _UNUSED_SHARE) * self._usable_bytes(used)
            self._limit_read_at = now
        return self._limit_bytes - used - (used - self._rising_from_bytes)

    def step_bytes(self) -> int:
        """No step so far has added more than this to the memory in use."""
        if self.is_card:
            peak = self._tensor_bytes("peak")
        else:
            unit = 1 if sys.platform == "darwin" else 1024
            peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # The script may reset a card's peak.
        self._highest_bytes = max(self._highest_bytes, peak)
        return max(self._highest_bytes - self._lowest_bytes, 0)

    def _usable_bytes(self, used: int) -> float:
        """What this process has, and what it can still get."""
        if self.is_card:
            free, total = torch.cuda.mem_get_info(self._device)
            # Older versions of torch do not tell which share the script has allowed itself.
            share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
            reserved = torch.cuda.memory_reserved(self._device)
            return float(min(reserved + free, share(self._device) * total))
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return used + min(host_memory().free_bytes / ranks, _free_address_bytes())

    def _tensor_bytes(self, figure: str) -> int:
        statistics = torch.cuda.memory_stats_as_nested_dict(self._device)
        return int(statistics["allocated_bytes"]["all"][figure])


def _free_address_bytes() -> float:
    """What `ulimit -v` leaves. Some clusters limit a job's memory with it."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY or sys.platform != "linux":
        return math.inf
    with open("/proc/self/statm", "rb") as pages:
        return limit - int(pages.read().split()[0]) * resource.getpagesize()
