"""Runs a workload for whole epochs and reads the rates that it prints itself.

A workload takes `--workers N`, and ends each epoch with `samples/s RATE`.
"""

from __future__ import annotations

import json
import os
import queue
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

RATE = re.compile(r"samples/s ([0-9.]+)")
# Short epochs are noisy, so they are timed until they add up to this.
TIMED_S = 2.0
REPEATS = 3


def plain(script: Path, workers: int) -> list[str]:
    return [sys.executable, str(script), "--workers", str(workers)]


def epoch_rate(command: Sequence[str], give_up_s: float = 900, skips_first: bool = False) -> float:
    """The rate over whole epochs after the first, or 0 if an epoch is not done in `give_up_s`.

    A first epoch that is long enough to hide its start-up counts instead, unless `skips_first`.
    """
    lines: queue.Queue[str] = queue.Queue()
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )

        def read() -> None:
            for line in process.stdout or ():
                lines.put(line)
            lines.put("")

        threading.Thread(target=read, daemon=True).start()
        try:
            return _collect(lines, give_up_s, skips_first)
        except queue.Empty:
            return 0.0
        finally:
            # torchrun passes this signal on to its ranks, which are in other groups.
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()


def _collect(lines: queue.Queue[str], give_up_s: float, skips_first: bool) -> float:
    rates: list[float] = []
    launched = first_done = time.monotonic()
    while line := lines.get(timeout=give_up_s):
        if found := RATE.search(line):
            rates.append(float(found[1]))
            if len(rates) == 1:
                first_done = time.monotonic()
                if first_done - launched > 3 * TIMED_S and not skips_first:
                    return rates[0]
            elif time.monotonic() - first_done >= TIMED_S:
                return statistics.harmonic_mean(rates[1:])
    raise SystemExit("a workload ended before its epochs could be timed; run it by hand")


def screen(commands: dict[str, list[str]]) -> dict[str, float]:
    """One rough rate for each command. One that takes half as long again as the best scores 0."""
    rates: dict[str, float] = {}
    quickest_s = 600.0
    for name, command in commands.items():
        began = time.monotonic()
        rates[name] = epoch_rate(command, 1.5 * quickest_s)
        quickest_s = min(quickest_s, time.monotonic() - began)
    return rates


def interleave(commands: dict[str, list[str]], skips_first: bool = False) -> dict[str, float]:
    """Each command's mean rate, over rounds of alternating order."""
    rates: dict[str, list[float]] = {name: [] for name in commands}
    for repeat in range(REPEATS):
        for name in list(commands)[:: -1 if repeat % 2 else 1]:
            rates[name].append(epoch_rate(commands[name], skips_first=skips_first))
    return {name: statistics.mean(values) for name, values in rates.items()}


class Sweep(NamedTuple):
    summary: dict[str, Any]
    wall_s: float


def tune(
    autotune: Path,
    script: Path,
    out: Path,
    *flags: str,
    arguments: Sequence[str] = (),
    launcher: Sequence[str] = (sys.executable,),
    variables: Mapping[str, str] | None = None,
) -> Sweep:
    """A default `tune`, with a cold compiler cache."""
    command = [autotune, "tune", "--quiet", *flags, "--out", out, "--", *launcher, script]
    command += arguments
    with tempfile.TemporaryDirectory() as cache:
        began = time.monotonic()
        environment = {**os.environ, **(variables or {}), "TORCHINDUCTOR_CACHE_DIR": cache}
        process = subprocess.run(
            list(map(str, command)), cwd=out.parent, env=environment, stdout=subprocess.DEVNULL
        )
        wall_s = time.monotonic() - began
    if process.returncode != 0:
        raise SystemExit(f"the sweep of {script} failed")
    return Sweep(json.loads((out / "summary.json").read_text()), wall_s)


def changes(winner: dict[str, Any]) -> str:
    return " ".join(f"{change['knob']}={change['to']}" for change in winner["changes"]) or "none"
