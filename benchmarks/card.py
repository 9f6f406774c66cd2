"""Compares what `autotune` reports on the simulated card with plain runs of the same script."""

import argparse
import csv
import itertools
import json
import sys
import tempfile
from pathlib import Path

from harness import Bench, printed_rate, verdict

QUEUED = Path(__file__).resolve().parent / "workloads" / "queued.py"
PHASES = {"forward_s": 0.3, "backward_s": 0.6, "optimizer_s": 0.1}
WAITS = ("step", "epoch", "never")
# The script's arguments, and the steps of the plain run.
CASES = [
    *(
        (f"--waits {w} --steps {n} --step-ms 50", 40)
        for w, n in itertools.product(WAITS, (10, 10000))
    ),
    # The host can queue about 20 s of this work.
    ("--waits never --steps 10000 --step-ms 400", 4),
    ("--waits epoch --steps 40 --step-ms 400", 4),
    # The loader is a little slower than the card, or is started again for each short epoch.
    ("--waits never --steps 10000 --step-ms 50 --workers 4 --load-ms 240", 200),
    ("--waits epoch --steps 10 --step-ms 50 --workers 2", 60),
    ("--waits never --steps 10 --step-ms 50 --workers 2", 60),
]


def check(bench: Bench, arguments: str, steps: int) -> bool:
    true = printed_rate(bench.plain(QUEUED, *arguments.split(), "--stop-after", str(steps)))
    out = bench.diagnose(QUEUED, *arguments.split())
    with open(out / "trials.csv", newline="") as table:
        row = next(csv.DictReader(table))
    rate, low, high = (
        float(row[name]) for name in ("samples_per_s", "samples_per_s_low", "samples_per_s_high")
    )
    error, margin = rate / true - 1, max(high - rate, rate - low) / rate
    burst_s = float(row["wall_s"]) - float(row["startup_s"])
    phases = json.loads((out / "summary.json").read_text())["diagnosis"]["phases"]
    misplaced = max(abs(phases[name] / sum(phases.values()) - PHASES[name]) for name in PHASES)
    line = f"{arguments}: {rate:.1f} ±{margin:.1%} for {true:.1f} ({error:+.1%})"
    line += f", burst {burst_s:.1f} s, phases within {100 * misplaced:.1f} points"
    return verdict(line, abs(error) <= 0.03 and margin <= 0.1 and burst_s < 10 and misplaced < 0.05)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-card", description=__doc__)
    parser.add_argument("--autotune", required=True, help=argparse.SUPPRESS)
    parser.add_argument("filter", nargs="?", default="", help="run the cases that hold this text")
    args = parser.parse_args()
    cases = [case for case in CASES if args.filter in case[0]]
    if not cases:
        parser.error(f"no case holds {args.filter!r}")
    with tempfile.TemporaryDirectory() as folder:
        results = [check(Bench(args.autotune, folder), *case) for case in cases]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
