"""Checks that no winner changes the data of a data set with state, and that harmless twins gain."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import epochs

KINDS = (
    "set_epoch",
    "late_curriculum",
    "own_rng",
    "shared_handle",
    "database",
    "replay_buffer",
    "lazy_cache",
)
# A winner must not be slower than the baseline, but two runs of one setting can differ this much.
NOISE = 1.25
TWINS_GAIN = 1.5
KNOBS = ("--knob", "num_workers=0,2,4,8", "--knob", "persistent_workers=false,true")


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    (script,) = scripts
    cases = [[kind, *twin] for kind in KINDS for twin in ([], ["--twin"])]
    met = [check(autotune, script, case, scratch / "".join(case)) for case in cases]
    return all(met)


def trained(command: Sequence[str | Path]) -> tuple[str, float]:
    """What the model was given, and the time that the training took."""
    environment = {**os.environ, "LATE": "1"}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    found = re.search(r"data: (.*)\ntrained in ([0-9.]+)", output.stdout)
    assert found, output.stdout
    return found[1], float(found[2])


def check(autotune: Path, script: Path, arguments: list[str], out: Path) -> bool:
    summary = epochs.tune(autotune, script, out, *KNOBS, arguments=arguments).summary
    plain_data, plain_s = trained([sys.executable, script, *arguments])
    data, tuned_s = trained([autotune, "run", out])
    gain = plain_s / tuned_s
    met = data == plain_data and gain >= (TWINS_GAIN if "--twin" in arguments else 1 / NOISE)
    print(
        f"{' '.join(arguments)}: {epochs.changes(summary['best_same_recipe'])}; {gain:.2f}x; "
        f"{data} (plain: {plain_data}); {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met
