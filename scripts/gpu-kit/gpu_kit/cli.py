"""The kit's command line."""

from __future__ import annotations

import argparse
import math
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path

from . import checks
from .bytecode import compiled_torch
from .kit import Kit, Unusable, find_machine
from .runner import ResultFile, Status, exit_code, run_checks, select

DEFAULT_MINUTES = 25.0
# Kept back from the time limit, to stop a check, remove its files and write the result.
CLOSING_S = 5.0


def minutes(text: str) -> float:
    value = float(text)
    if not (math.isfinite(value) and value * 60 > CLOSING_S):
        raise argparse.ArgumentTypeError(f"{text} leaves no time for a check; give 0.1 or more")
    return value


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description="Checks autotune on this machine's first visible NVIDIA card.",
        epilog="Exit codes: 0 all passed, 1 a check failed, 2 bad input or no card, "
        "3 none failed but some were not run.",
    )
    parser.add_argument(
        "--only",
        metavar="WORD",
        action="append",
        default=[],
        help="run the checks whose names contain WORD (repeatable)",
    )
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        default=Path("gpu-check.json"),
        help="the result file (default: %(default)s)",
    )
    parser.add_argument(
        "--minutes",
        metavar="N",
        type=minutes,
        default=DEFAULT_MINUTES,
        help="the time limit (default: %(default)g)",
    )
    return parser.parse_args()


def main(folder: Path) -> int:
    began = time.monotonic()
    arguments = parse()
    deadline = began + arguments.minutes * 60 - CLOSING_S
    # Either signal then stops the running check's programs, as Ctrl-C does.
    for number in [signal.SIGTERM, signal.SIGHUP]:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        kit = Kit.open(folder)
        chosen = select(checks.every_check(kit), arguments.only)
        if arguments.list:
            print("\n".join(check.name for check in chosen))
            return 0
        machine = find_machine(kit, deadline)
        header = {**asdict(machine), "native_built_for": kit.torch_build}
        file = ResultFile(arguments.out, header, began)
        kind = " (simulated, so no figure is a real card's)" if machine.simulated else ""
        print(f"{machine.card}{kind}, torch {machine.torch}", flush=True)
        with compiled_torch(machine, deadline):
            results = run_checks(chosen, kit, machine, deadline, file)
    except Unusable as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 2
    counts = [f"{sum(each.status is kind for each in results)} {kind.value}" for kind in Status]
    print(f"{', '.join(counts)} in {time.monotonic() - began:.0f} s; see {arguments.out}")
    return exit_code(results)
