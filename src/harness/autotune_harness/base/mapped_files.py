"""Lists the files that this process has mapped into memory, on Linux."""

from __future__ import annotations

import os


def mapped_files() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        return {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line}
