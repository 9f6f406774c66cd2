"""Replays recorded tables on simulated slots, and times the first result within 95% of the best."""

import argparse
import csv
import json
import math
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from search_tables import Table, read_table

SLOTS = [1, 2, 4, 8, 16, 32, 64]
GOOD = 0.95
MOST_TRIALS = 1000
# Trial times are log-normal: two in three lie between 1.3 and 3 s.
TYPICAL_S, SPREAD = 2.0, 0.4


def write_timed(table: Table, seed: int, path: Path) -> None:
    """The rows come in a seeded order, since the first one is the baseline."""
    draw = random.Random(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*table.knobs, "wall_s", "status", "throughput"])
        for row, rate in draw.sample(list(table.rates.items()), len(table.rates)):
            wall_s = TYPICAL_S * draw.lognormvariate(0, SPREAD)
            writer.writerow([*row, f"{wall_s:.3f}", "ok" if rate else "failed", rate or ""])


def first_good_s(table: Table, journal: Path) -> float | None:
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    for event in map(json.loads, lines):
        rate = event.get("outcome", {}).get("rate")
        if rate and rate["per_s"] >= GOOD * table.best:
            return float(event["elapsed_s"])
    return None


def time_to_good(autotune: Path, table: Table, slots: int, seed: int) -> float:
    """The simulated seconds until a good result, or infinity if the search found none."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_timed(table, seed, folder / "table.csv")
        (folder / "replay.toml").write_text('workload.replay = "table.csv"')
        flags = [
            f"--trials={MOST_TRIALS}",
            f"--seed={seed}",
            "--devices",
            ",".join(["cpu"] * slots),
        ]
        command = [str(autotune), "sweep", "replay.toml", "--quiet", "--out=out", *flags]
        journal = folder / "out" / "journal.jsonl"
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as sweep:
            while sweep.poll() is None and first_good_s(table, journal) is None:
                time.sleep(0.05)
            sweep.kill()
        if sweep.returncode > 0:
            raise SystemExit(f"autotune failed on {table.path}")
        return first_good_s(table, journal) or math.inf


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-scaling", description=__doc__)
    parser.add_argument(
        "tables", type=Path, help="a folder of CSV files: knobs, status, throughput"
    )
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--autotune", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    tables = [read_table(path) for path in sorted(args.tables.glob("*.csv"))]
    if not tables:
        parser.error(f"there are no CSV files in {args.tables}")
    print("| Table | Rows |", " | ".join(map(str, SLOTS)), "|")
    print("|---" * (2 + len(SLOTS)) + "|")
    for table in tables:
        cells = []
        for slots in SLOTS:
            times = [time_to_good(args.autotune, table, slots, seed) for seed in range(args.seeds)]
            cells.append(f"{statistics.median(times):.1f}")
        print(f"| `{table.path.stem}` | {len(table.rates):,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
