"""Compares the most memory that `tune` and all its processes hold with the most that the job does.

The sweep has no workers and no cache, so all of the difference is the tuning's own.
"""

from __future__ import annotations

import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

MOST = 1.25
KINDS = ("weights", "records")
KNOBS = ("--knob", "threads=1,2", "--knob", "fused_optimizer=false,true")


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    (script,) = scripts
    ratios = []
    for kind in KINDS:
        job = [sys.executable, str(script), kind]
        tune = [str(autotune), "tune", "--quiet", "--out", str(scratch / kind), *KNOBS, "--", *job]
        plain_mib, tuning_mib = peak_mib(job), peak_mib(tune)
        ratios.append(tuning_mib / plain_mib)
        print(f"{kind}: {tuning_mib} MiB against {plain_mib}, {ratios[-1]:.2f}x", flush=True)
    return max(ratios) <= MOST


def peak_mib(command: Sequence[str]) -> int:
    """The command's largest proportional set size, which counts a shared page once."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, sum(kibibytes(process.pid)))
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak >> 10


def kibibytes(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        totals = Path(f"/proc/{pid}/smaps_rollup").read_text()
        yield from map(int, re.findall(r"(?m)^Pss: +(\d+)", totals))
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                yield from kibibytes(int(child))
