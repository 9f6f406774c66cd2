"""Holds what `tune` promises against whole plain runs of the original and of what `apply` writes.

A script that prints `result: ...` must print the same there after the patch.
"""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import epochs

ROUNDS = 2
TOLERANCE, LEAST_SHARE = 0.1, 0.9
LATE = ("late_change", "second_stage", "last_line", "flag_scales_rate", "setup_after_loader")
# The arguments of each job. They keep it to about 20 s.
JOBS = {
    "late.py": [[kind] for kind in LATE],
    "slow_storage.py": [["--epochs", "2"]],
    "photos_starved.py": [["--epochs", "8"]],
    "small_table.py": [["--epochs", "60"]],
    "wasteful.py": [["decode", "--epochs", "20"], ["rows", "--epochs", "80"]],
}


class Run(NamedTuple):
    seconds: float
    # `None` if it failed.
    results: list[str] | None


class Verdict(NamedTuple):
    is_harmed: bool
    keeps_promise: bool
    is_proven: bool
    launches: int


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    verdicts = [
        check(autotune, script, arguments, scratch / "-".join([script.stem, *arguments]))
        for script in scripts
        for arguments in JOBS.get(script.name, [[]])
    ]
    harmed, kept, proven, launches = map(sum, zip(*verdicts))
    print(
        f"Of {len(verdicts)} jobs, {harmed} were harmed or slowed, {proven} proven, and {kept} "
        f"kept their promise. They took {launches} launches."
    )
    return not harmed and min(kept, proven) >= LEAST_SHARE * len(verdicts)


def timed(command: Sequence[str], folder: Path) -> Run:
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    results = [line for line in done.stdout.splitlines() if line.startswith("result: ")]
    return Run(time.monotonic() - began, None if done.returncode else results)


def check(autotune: Path, script: Path, arguments: list[str], folder: Path) -> Verdict:
    original, patched = (shutil.copytree(script.parent, folder / side) for side in ("a", "b"))
    out, command = patched / "out", [sys.executable, script.name, *arguments]
    summary = epochs.tune(autotune, Path(script.name), out, arguments=arguments).summary
    winner, adoption = summary["best_same_recipe"], summary["adoption"]
    if adoption:
        subprocess.run([autotune, "apply", out], check=True, capture_output=True)
    handed_over = adoption["command"] if adoption else command
    pairs = [(timed(command, original), timed(handed_over, patched)) for _ in range(ROUNDS)]
    gains = [before.seconds / after.seconds for before, after in pairs]
    promised, got = winner["job_speedup"] or 1.0, statistics.mean(gains)
    differs = any(
        after.results is None or before.results != after.results for before, after in pairs
    )
    is_harmed = differs or got < 1 / (1 + TOLERANCE)
    is_kept = abs(promised - got) <= max(TOLERANCE * got, max(gains) - min(gains))
    faults = "; HARMED" * is_harmed + "; MISSED" * (not is_kept)
    print(
        f"{' '.join(command[1:])}: {epochs.changes(winner)}; promised {promised:.2f}x, got "
        f"{min(gains):.2f}x to {max(gains):.2f}x{faults}",
        flush=True,
    )
    return Verdict(is_harmed, is_kept, adoption is not None, summary["launches"])
