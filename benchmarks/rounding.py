"""Times the check of bf16 in a sweep of each script, which must also pass it."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

MOST_S = 3.0
OPTIONS = ("--quiet", "--strategy", "grid", "--budget", "20s", "--knob", "precision=fp32,bf16")


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    met = True
    for script in scripts:
        out = scratch / script.stem
        tune = [autotune, "tune", "--out", out, *OPTIONS, "--", sys.executable, script]
        subprocess.run(list(map(str, tune)), stdout=subprocess.DEVNULL, check=True)
        events = map(json.loads, (out / "journal.jsonl").read_text().splitlines())
        checks = [each for it in events for each in (it.get("outcome") or {}).get("rounding", [])]
        took_s, harms = sum(each["took_s"] for each in checks), [each["harm"] for each in checks]
        print(f"{script.name}: {took_s:.2f} s; harms: {harms}", flush=True)
        met &= took_s <= MOST_S and harms == [None]
    return met
