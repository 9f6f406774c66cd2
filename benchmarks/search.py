"""Compares the strategies with Optuna's GP sampler on recorded tables, through the command line."""

import argparse
import csv
import json
import math
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import search_optuna
from search_tables import Table, read_table

STRATEGIES = ["random", "anneal", "auto"]
PEER = "optuna-gp"


def sweep(autotune: Path, strategy: str, table: Table, seed: int) -> float:
    """Best found over best recorded."""
    with tempfile.TemporaryDirectory() as folder:
        spec, out = Path(folder, "replay.toml"), Path(folder, "out")
        path = json.dumps(str(table.path.resolve()), ensure_ascii=False)
        spec.write_text(
            f"[workload]\nreplay = {path}\n[search]\ntrials = {table.trials}\n", encoding="utf-8"
        )
        flags = ["--strategy", strategy, "--seed", str(seed), "--out", str(out), "--quiet"]
        done = subprocess.run(
            [autotune, "sweep", spec, *flags], capture_output=True, text=True, check=False
        )
        if not (out / "trials.csv").exists():
            raise SystemExit(f"autotune failed on {table.path}:\n{done.stderr}")
        with (out / "trials.csv").open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row["phase"] in ("baseline", "search")]
    if len(rows) > table.trials:
        raise SystemExit(f"{strategy} used {len(rows)} trials of {table.trials} on {table.path}")
    return max(float(row["samples_per_s"] or 0) for row in rows) / table.best


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-search", description=__doc__)
    parser.add_argument(
        "tables", type=Path, help="a folder of CSV files: knobs, status, throughput"
    )
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--autotune", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    tables = [read_table(path) for path in sorted(args.tables.glob("*.csv"))]
    if not tables or args.seeds < 2:
        parser.error(f"this needs CSV files in {args.tables} and at least 2 seeds")

    searches = {name: partial(sweep, args.autotune, name) for name in STRATEGIES}
    searches[PEER] = partial(search_optuna.score)
    # The mean score over the tables, for each search and seed.
    means = {name: [0.0] * args.seeds for name in searches}
    print("| Table | Trials |", " | ".join(searches), "|")
    print("|---" * (2 + len(searches)) + "|")
    for table in tables:
        cells = []
        for name, search in searches.items():
            scores = [search(table, seed) for seed in range(args.seeds)]
            means[name] = [
                mean + score / len(tables) for mean, score in zip(means[name], scores, strict=True)
            ]
            cells.append(f"{statistics.mean(scores):.3f}")
        print(f"| `{table.path.stem}` | {table.trials} |", " | ".join(cells), "|", flush=True)
    errors = {name: statistics.stdev(means[name]) / math.sqrt(args.seeds) for name in searches}
    cells = [f"{statistics.mean(means[name]):.3f} ± {errors[name]:.3f}" for name in searches]
    print("| Mean ± standard error | |", " | ".join(cells), "|")

    lead = statistics.mean(means["auto"]) - statistics.mean(means[PEER])
    error = math.hypot(errors["auto"], errors[PEER])
    print(
        f"\nauto less {PEER}: {lead:+.3f} ± {error:.3f}; target {'met' if lead > 0 else 'MISSED'}"
    )
    return 0 if lead > 0 else 1


if __name__ == "__main__":
    raise SystemExit(main())
