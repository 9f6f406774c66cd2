"""How much of the host's memory this process may use, and how much of that is free."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

# For cgroups v2 and v1: the line in /proc/self/cgroup, the folder, and the two files in it.
_CGROUP_FILES = (
    (r"^0::/(.*)", "/sys/fs/cgroup", "memory.max", "memory.current"),
    (
        r"memory[^:]*:/(.*)",
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
    ),
)


class HostMemory(NamedTuple):
    total_bytes: int
    free_bytes: int


def host_memory() -> HostMemory:
    """Within the limits of a container or a Slurm job. The page cache counts as free."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Only Linux tells what is free.
    machine, limits = HostMemory(total, total // 2), []
    with contextlib.suppress(OSError):
        machine = HostMemory(total, 1024 * _sum_of("MemAvailable:", Path("/proc/meminfo")))
        limits = list(_cgroup_limits())
    return HostMemory(*map(min, zip(machine, machine, *limits)))


def _cgroup_limits() -> Iterator[HostMemory]:
    groups = Path("/proc/self/cgroup").read_text()
    for pattern, root, limit_file, usage_file in _CGROUP_FILES:
        for own in map(PurePosixPath, re.findall(pattern, groups, re.MULTILINE)):
            for folder in (Path(root, each) for each in (own, *own.parents)):
                # A group with no limit has no such file, or has the word `max` in it.
                with contextlib.suppress(OSError, ValueError):
                    limit = int((folder / limit_file).read_text())
                    used = int((folder / usage_file).read_text())
                    page_cache = _sum_of("(?:in)?active_file", folder / "memory.stat")
                    yield HostMemory(limit, limit - used + page_cache)


def _sum_of(key: str, file: Path) -> int:
    return sum(map(int, re.findall(rf"^{key}\s+(\d+)", file.read_text(), re.MULTILINE)))
