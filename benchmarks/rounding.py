"""Times the check of bf16 in a sweep of each script, which must also pass it."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

MOST_S = 3.0
OPTIONS = ("--quiet", "--strategy", "grid", "--knob", "precision=fp32,bf16")


def run(autotune: Path, scripts: list[Path], scratch: Path) -> bool:
    met = True
    for script in scripts:
        journal = search(autotune, script, scratch / script.stem)
        events = map(json.loads, journal.splitlines())
        checks = [each for it in events for each in (it.get("outcome") or {}).get("rounding", [])]
        took_s, harms = sum(each["took_s"] for each in checks), [each["harm"] for each in checks]
        print(f"{script.name}: {took_s:.2f} s; harms: {harms}", flush=True)
        met &= took_s <= MOST_S and harms == [None]
    return met


def search(autotune: Path, script: Path, out: Path) -> str:
    """Gives the journal of a sweep that is stopped after its search, where all checks are made."""
    tune = [str(autotune), "tune", "--out", str(out), *OPTIONS, "--", sys.executable, str(script)]
    journal = out / "journal.jsonl"
    with subprocess.Popen(tune, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None:
            if journal.exists() and '"search_ended"' in journal.read_text():
                sweep.send_signal(signal.SIGINT)
                break
            time.sleep(0.2)
    return journal.read_text()
