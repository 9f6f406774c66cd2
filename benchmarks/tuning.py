"""Runs one of the benchmarks of whole sweeps, and fails if it misses its target."""

from __future__ import annotations

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

import waste

WORKLOADS = Path(__file__).with_name("workloads")
LOADER_BOUND = ["slow_storage.py", "photos_starved.py"]
FIVE = [*LOADER_BOUND, "small_table.py", "ragged_text.py", "photos_cnn.py"]
DEFAULT_SCRIPTS = {
    "peers": LOADER_BOUND,
    "general": LOADER_BOUND,
    "placebo": ["small_table.py"],
    "harm": ["../../tests/scripts/stateful.py"],
    "rates": FIVE,
    "launches": ["slow_start.py"],
    "diagnoses": FIVE,
    "growth": ["slow_start.py"],
    "grids": FIVE,
    "waste": ["wasteful.py", *dict.fromkeys(case.workload for case in waste.CASES)],
    "promises": [
        "../../tests/scripts/late.py",
        *LOADER_BOUND,
        *("small_table.py", "validated.py", "wasteful.py"),
    ],
    "rounding": FIVE,
    "memory": ["large.py"],
    "quality": ["learning.py"],
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-tuning")
    parser.add_argument("--autotune", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--keep", type=Path, help="a folder in which the sweeps' results stay")
    parser.add_argument("benchmark", choices=list(DEFAULT_SCRIPTS))
    parser.add_argument(
        "scripts", type=Path, nargs="*", metavar="SCRIPT", help="in place of the benchmark's own"
    )
    args = parser.parse_args()
    defaults = [WORKLOADS / name for name in DEFAULT_SCRIPTS[args.benchmark]]
    scripts = [script.resolve() for script in args.scripts or defaults]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(args.keep or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        met = importlib.import_module(args.benchmark).run(args.autotune, scripts, folder)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
