"""Compares the baseline's rate with plain runs of the same script, in updates a second."""

from __future__ import annotations

import json
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROUNDS = 3
PLAIN_S = 4.0
TOLERANCE = 0.03
# Less than this between two updates is never validation.
SHORTEST_PAUSE_S = 1.0


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    met = [check(autotune, script, scratch / script.stem) for script in scripts]
    return all(met)


def baseline(autotune: Path, script: Path, out: Path) -> dict[str, Any]:
    """The outcome of the baseline in `diagnose`, whose probes are not waited for."""
    journal = out / "journal.jsonl"
    command: list[Any] = [
        autotune,
        "diagnose",
        "--quiet",
        "--out",
        out,
        "--",
        sys.executable,
        script,
    ]
    silent = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=out.parent, stdout=silent, stderr=silent) as process:
        while process.poll() is None:
            time.sleep(0.25)
            lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
            for event in map(json.loads, lines):
                if event.get("phase") == "baseline":
                    process.send_signal(signal.SIGINT)
                    return dict(event["outcome"])
    raise SystemExit(f"the diagnosis of {script} failed")


def accumulation(outcome: dict[str, Any]) -> int:
    """Without workers, a wave is the steps of one update."""
    ready = outcome["ready"]
    inline = ready["loader"] and ready["effective"]["num_workers"] == 0
    return int(ready["loader"]["wave"]) if inline else 1


def plain_rate(script: Path, folder: Path, outcome: dict[str, Any], seconds: float) -> float:
    """Gives updates a second, without validation, over whole epochs if there are enough."""
    runner = Path(__file__).with_name("plain_steps.py")
    output = subprocess.run(
        [sys.executable, runner, str(seconds), script],
        cwd=folder,
        capture_output=True,
        start_new_session=True,
        check=False,
    )
    times = json.loads(output.stdout)
    gaps = [later - earlier for earlier, later in zip(times, times[1:])]
    starts = [index for index, step in enumerate(outcome["steps"]) if step[5] & 1]
    loader, collects = outcome["ready"]["loader"], "collecting" in outcome["ready"]
    epoch = starts[0] + 1 if collects else (loader or {}).get("batches_per_epoch") or len(gaps)
    epoch //= accumulation(outcome)
    if len(gaps) >= 2 * epoch:
        gaps = gaps[epoch - 1 :]
    gaps = gaps[: len(gaps) // epoch * epoch] if len(gaps) > epoch else gaps[len(gaps) // 10 :]
    if not collects:
        gaps = [gap for gap in gaps if gap < max(SHORTEST_PAUSE_S, 5 * statistics.median(gaps))]
    return len(gaps) / float(sum(gaps))


def check(autotune: Path, script: Path, folder: Path) -> bool:
    folder.mkdir(parents=True)
    reported, plain = [], []
    for number in range(ROUNDS):
        outcome = baseline(autotune, script, folder / str(number))
        window = outcome["reading"]
        timed = outcome["steps"][window["steps"]["start"] : window["steps"]["end"]]
        samples = statistics.mean(step[3] for step in timed) * accumulation(outcome)
        reported.append(outcome["rate"]["per_s"] / samples)
        # A first epoch that fills a cache has to end before the others can be timed.
        fills = '"first-epoch"' in (folder / str(number) / "journal.jsonl").read_text()
        seconds = max(PLAIN_S, 1.2 * window["window_s"], 15.0 * fills)
        plain.append(plain_rate(script, folder, outcome, seconds))
    ours, theirs = statistics.mean(reported), statistics.mean(plain)
    error, spread = ours / theirs - 1, (max(plain) - min(plain)) / theirs
    met = bool(abs(error) <= max(TOLERANCE, spread))
    print(
        f"{script.name}: reported {ours:.1f} updates/s, plain {theirs:.1f} ({error:+.1%}), "
        f"spread of the plain runs {spread:.1%}; {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met
