"""Times a default `tune` beside train-doctor and loadtune, and runs all three results."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import epochs

PROGRAMS = Path(sys.executable).parent


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    met = [compare(autotune, script, scratch / script.stem) for script in scripts]
    return all(met)


def peer(command: list[str | Path], script: Path, folder: Path, result: str) -> tuple[int, float]:
    """The worker count on the peer's `result` line, and the time that it took."""
    began = time.monotonic()
    said = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "WORKLOAD_SCRIPT": str(script)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    ).stdout
    wall_s = time.monotonic() - began
    found = re.search(rf"{result}.*workers=(\d+).*", said)
    if not found:
        raise SystemExit(f"{command[0]} recommended no worker count:\n{said[-2000:]}")
    print(f"{Path(command[0]).name}: {found[0]}", file=sys.stderr)
    return int(found[1]), wall_s


def compare(autotune: Path, script: Path, out: Path) -> bool:
    summary, wall_s = epochs.tune(autotune, script, out, "--fresh")
    fix: list[str | Path] = [PROGRAMS / "train-doctor", "fix", "--", sys.executable, script]
    doctor, doctor_s = peer(fix, script, out.parent, "proven change:")
    adapter = Path(__file__).with_name("peers_loadtune.py")
    load, load_s = peer([PROGRAMS / "loadtune", "tune", adapter], script, out.parent, "overall:")
    theirs = {str(workers): epochs.plain(script, workers) for workers in (doctor, load)}
    rates = epochs.interleave({"tuned": [str(autotune), "run", str(out)], **theirs})
    met = wall_s <= doctor_s / 5 and rates["tuned"] >= max(rates.values())
    print(
        f"{script.name}: autotune {wall_s:.0f} s ({wall_s / doctor_s:.2f} of train-doctor), "
        f"{epochs.changes(summary['best_same_recipe'])}, {rates['tuned']:.0f}/s; "
        f"train-doctor {doctor_s:.0f} s, {doctor} workers, {rates[str(doctor)]:.0f}/s; "
        f"loadtune {load_s:.0f} s, {load} workers, {rates[str(load)]:.0f}/s; "
        f"{'met' if met else 'MISSED'}",
        flush=True,
    )
    return met
