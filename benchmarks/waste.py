"""Checks the costly line of each kind of needless work, and each fix against the fix by hand or
against the plain script."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import epochs
import launches

WITH_A_FIX = ("decode", "archive", "rows", "frame", "gc", "anomaly", "groups")
ADVICE_ONLY = ("metric", "iterator")
# The kinds whose costly line also does needed work, so that the fix saves less than its share.
MIXED = ("anomaly", "groups")
LEAST_OF_FIXED, MOST_SHARE_ERROR = 0.8, 0.1
NO_CACHE = {"AUTOTUNE_CACHE_LIMIT": "0"}


class Case(NamedTuple):
    """A run of a workload that is tuned, patched and then timed beyond its first epoch."""

    workload: str
    arguments: str
    # The target as a multiple of the plain rate. Without one, it is `LEAST_OF_FIXED` of the rate
    # with `--fixed`.
    least_gain: float | None = None
    launcher: Sequence[str] = (sys.executable,)
    # Environment variables for `tune`.
    variables: dict[str, str] | None = None


CASES = [
    Case("image_pipeline.py", "photos", least_gain=3),
    Case("image_pipeline.py", "photos", least_gain=1.4, variables=NO_CACHE),
    Case("image_pipeline.py", "large", least_gain=5, variables=NO_CACHE),
    Case("wasteful_model.py", "checkpoints"),
    Case("wasteful_model.py", "unfrozen"),
    Case("wasteful_model.py", "attention"),
    *(Case("accumulating.py", kind) for kind in ("plain", "accelerate", "lightning", "trainer")),
    Case("accumulating.py", "ranks", launcher=launches.TORCHRUN),
    *(Case("repeating.py", kind) for kind in ("function", "backend", "transformers")),
    Case("repeating.py", "partial", variables={"AUTOTUNE_CACHE_LIMIT": "25MB"}),
]


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    met = []
    for script in scripts:
        cases = [each for each in CASES if each.workload == script.name]
        for number, case in enumerate(cases):
            met.append(check_patch(autotune, script, case, scratch / f"{script.stem}-{number}"))
        for kind in () if cases else (*WITH_A_FIX, *ADVICE_ONLY):
            met.append(check(autotune, script, kind, scratch / kind))
    return all(met)


def check_patch(autotune: Path, script: Path, case: Case, folder: Path) -> bool:
    patched, arguments = (
        shutil.copytree(script.parent, folder) / script.name,
        case.arguments.split(),
    )
    summary = epochs.tune(
        autotune,
        patched,
        folder / "results",
        arguments=arguments,
        launcher=case.launcher,
        variables=case.variables,
    ).summary
    plain = [*case.launcher, str(script), *arguments]
    commands = {"patched": plain, "rival": plain if case.least_gain else [*plain, "--fixed"]}
    if summary["adoption"]:
        subprocess.check_output([autotune, "apply", folder / "results"], cwd=folder)
        commands["patched"] = summary["adoption"]["command"]
    rates = epochs.interleave(commands, skips_first=True)
    ratio = rates["patched"] / rates["rival"]
    met = ratio >= (case.least_gain or LEAST_OF_FIXED)
    settings = [f"{name}={value}" for name, value in (case.variables or {}).items()]
    print(
        f"{' '.join([*settings, script.name, *arguments])}:",
        f"{epochs.changes(summary['best_same_recipe'])} ran at {ratio:.2f} times the rate",
        f"{'of the plain script' if case.least_gain else 'of the fix by hand'};",
        "met" if met else "MISSED",
        flush=True,
    )
    return met


def summary_of(autotune: Path, script: Path, kind: str, out: Path) -> Any:
    if kind in WITH_A_FIX:
        return epochs.tune(autotune, script, out, arguments=[kind]).summary
    command = [str(autotune), "diagnose", "--quiet", "--json", f"--out={out}", "--", sys.executable]
    return json.loads(subprocess.check_output([*command, script, kind], cwd=out.parent))


def check(autotune: Path, script: Path, kind: str, out: Path) -> bool:
    summary, plain = summary_of(autotune, script, kind, out), [sys.executable, str(script), kind]
    commands = {"fixed": [*plain, "--fixed"]}
    if kind in WITH_A_FIX:
        commands["run"] = [str(autotune), "run", str(out)]
    rates = epochs.interleave(commands)
    saved = 1 - summary["baseline"]["samples_per_s"] / rates["fixed"]
    lines = (each for each in summary["hot_lines"][:2] if each["text"].endswith(f"# {kind}"))
    share = next(lines, {"share": 0.0})["share"]
    met = share > 0 if kind in MIXED else abs(share - saved) <= MOST_SHARE_ERROR
    words = f"its line has {share:.0%}, and the fix by hand saves {saved:.0%}"
    if kind in WITH_A_FIX:
        of_fixed = rates["run"] / rates["fixed"]
        met &= of_fixed >= LEAST_OF_FIXED
        words += f"; {epochs.changes(summary['best_same_recipe'])} ran at {of_fixed:.2f} of that"
    print(f"{kind}: {words}; {'met' if met else 'MISSED'}", flush=True)
    return bool(met)
