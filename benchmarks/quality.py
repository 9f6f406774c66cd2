"""Holds the verdicts of `verify --quality` against whole plain runs with five seeds."""

from __future__ import annotations

import functools
import json
import math
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import epochs

SEEDS = 5
# Student's t for two groups of five, at a two-sided error rate of 5%.
CRITICAL_T = 2.306
TIME_TOLERANCE, MOST_COST = 0.2, 4
EPOCH = re.compile(r"loss (\S+) seconds (\S+)")
OPTIONS = {"image_size": "--size", "batch_size": "--batch-size"}


class Case(NamedTuple):
    """The first of the values is the baseline's. It is tuned and checked with `sweeps` seeds."""

    kind: str
    knob: str
    values: tuple[int, ...]
    sweeps: int = 1


CASES = [
    Case("stripes", "image_size", (32, 8, 12, 16, 20), sweeps=3),
    Case("blobs", "image_size", (32, 12, 16, 20, 24)),
    Case("photos", "image_size", (48, 20, 24, 32, 40)),
    Case("pretrained", "image_size", (64, 24, 32)),
    *(Case("table", "batch_size", (16, size), sweeps=2) for size in (64, 256, 512)),
    *(Case("easy", "batch_size", (16, size)) for size in (32, 64, 128)),
    Case("placebo", "image_size", (1, 2, 3, 4, 5), sweeps=5),
]


class Truth(NamedTuple):
    last_losses: list[float]
    # The mean loss and time of the seeds, at each validation.
    curve: list[tuple[float, float]]
    job_s: float

    def time_to(self, loss: float) -> float | None:
        return next((seconds for own, seconds in self.curve if own <= loss), None)


class Judged(NamedTuple):
    verdict: str
    is_placebo: bool
    # Worse by Student's test, and by over 1% of the loss.
    is_worse: bool
    # Worse by over three deviations, or by less than half of one.
    is_clear: bool
    # The error of `time_ratio`, as a share of the true one.
    time_error: float | None


@functools.cache
def truth(script: Path, *arguments: str) -> Truth:
    runs, began = [], time.monotonic()
    for seed in range(SEEDS):
        command = [sys.executable, str(script), *arguments, f"--seed={seed}"]
        printed = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
        runs.append([tuple(map(float, each)) for each in EPOCH.findall(printed)])
    curve: Any = [tuple(map(statistics.mean, zip(*epoch))) for epoch in zip(*runs)]
    return Truth([run[-1][0] for run in runs], curve, (time.monotonic() - began) / SEEDS)


def judge(entry: dict[str, Any], case: Case, script: Path, baseline: Truth) -> Judged:
    value, factor = entry["config"][case.knob], entry["learning_rate_factor"]
    is_placebo = case.kind == "placebo"
    arguments = case.kind, f"{OPTIONS[case.knob]}={value}", f"--rate-factor={factor}"
    own = baseline if is_placebo else truth(script, *arguments)
    goal, last = baseline.curve[-1][0], own.curve[-1][0]
    variances = [statistics.variance(each.last_losses) for each in (own, baseline)]
    gap, deviation = last - goal, math.sqrt(statistics.mean(variances))
    is_worse = gap > max(CRITICAL_T * deviation * math.sqrt(2 / SEEDS), 0.01 * goal)
    before, after = baseline.time_to(goal), own.time_to(goal if is_worse else max(goal, last))
    ratio = before / after if before and after else None
    error = entry["time_ratio"] / ratio - 1 if ratio and entry["time_ratio"] else None
    print(
        f"  {case.knob}={value} at {factor}x the rate: {entry['verdict']}, truly {gap:+.4f}",
        f"(deviation {deviation:.4f}); time ratio {entry['time_ratio']}, truly {ratio}",
        flush=True,
    )
    is_clear = (is_worse and gap > 3 * deviation) or gap < deviation / 2
    return Judged(entry["verdict"], is_placebo, is_worse, is_clear, None if is_placebo else error)


def check(autotune: Path, script: Path, case: Case, seed: int, out: Path) -> Any:
    """Gives the judged candidates, and the command's time over that of the baseline's job."""
    arguments = [case.kind, f"--seed={seed}"]
    arguments += ["--size={image_size}"] if case.knob == "image_size" else []
    listed = f"--knob={case.knob}={','.join(map(str, case.values))}"
    epochs.tune(autotune, script, out, listed, arguments=arguments)
    began = time.monotonic()
    command = [str(autotune), "verify", str(out), "--quality", "--quiet", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    took_s, baseline = time.monotonic() - began, truth(script, case.kind)
    print(f"{case.kind}, seed {seed}: {took_s / baseline.job_s:.2f} times the job", flush=True)
    entries = json.loads(done.stdout)["quality"] or []
    return [judge(each, case, script, baseline) for each in entries], took_s / baseline.job_s


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    judged: list[Judged] = []
    costs = []
    for number, case in enumerate(CASES):
        for seed in range(case.sweeps):
            found, cost = check(autotune, scripts[0], case, seed, scratch / f"{number}-{seed}")
            judged += found
            # A placebo is no faster than the baseline, as a real candidate is.
            costs += [cost] if len(found) == 4 and case.kind != "placebo" else []
    passed = [each.verdict == "as-good" for each in judged if each.is_worse]
    blamed = [each.verdict == "worse" for each in judged if each.is_placebo]
    clearly = [each.verdict == "as-good" for each in judged if each.is_worse and each.is_clear]
    decided = [each.verdict != "unknown" for each in judged if each.is_clear]
    timed = [abs(each.time_error) for each in judged if each.time_error is not None]
    print(
        f"Worse candidates called as good: {sum(passed)} of {len(passed)}, and "
        f"{sum(clearly)} of the {len(clearly)} that are clearly worse.\n"
        f"Placebos called worse: {sum(blamed)} of {len(blamed)}.\n"
        f"Clear cases with a verdict: {sum(decided)} of {len(decided)}.\n"
        f"Time ratios within 20%: {sum(each <= TIME_TOLERANCE for each in timed)} of {len(timed)};"
        f" the median error is {statistics.median(timed):.0%}, and the largest {max(timed):.0%}.\n"
        f"Four candidates cost {min(costs):.1f} to {max(costs):.1f} times the job."
    )
    is_right = not any(passed) and statistics.mean(blamed) <= 1 / 20
    is_useful = statistics.mean(decided) >= 0.8 and max(timed) <= TIME_TOLERANCE
    return is_right and is_useful and max(costs) <= MOST_COST
