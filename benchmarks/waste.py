"""Checks the costly line of each kind of needless work, and `run` against the fix by hand."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import epochs

WITH_A_FIX = ("decode", "archive", "rows", "frame", "gc", "anomaly", "groups")
ADVICE_ONLY = ("metric", "iterator")
# The kinds whose costly line also does needed work, so that the fix saves less than its share.
MIXED = ("anomaly", "groups")
LEAST_OF_FIXED, MOST_SHARE_ERROR = 0.8, 0.1


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    (script,) = scripts
    met = [check(autotune, script, kind, scratch / kind) for kind in (*WITH_A_FIX, *ADVICE_ONLY)]
    return all(met)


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
