"""Compares trials of a script with plain runs of it: the overhead and the reported rate."""

import argparse
import csv
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEADY = Path(__file__).resolve().parent / "workloads" / "steady.py"
# The machine's speed varies by more than the target, so trials and plain runs alternate this long.
ACCURACY_S = 90


class Bench:
    def __init__(self, autotune: str, folder: str) -> None:
        self._autotune, self._folder = autotune, folder

    def _run(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self._folder, text=True)

    def plain(self, script: Path, *arguments: str) -> str:
        return self._run(sys.executable, "-W", "ignore", str(script), *arguments)

    def trials(self, knob: str, script: Path, *arguments: str) -> list[dict[str, str]]:
        self._out = out = tempfile.mkdtemp(dir=self._folder)
        options = ["--quiet", "--strategy", "grid", "--out", out, "--knob", knob]
        command = [sys.executable, str(script), *arguments]
        self._run(self._autotune, "tune", *options, "--", *command)
        with open(f"{out}/trials.csv", newline="") as table:
            return list(csv.DictReader(table))

    def diagnose(self, script: Path, *arguments: str) -> Path:
        """Gives the results folder."""
        out, command = tempfile.mkdtemp(dir=self._folder), [sys.executable, str(script), *arguments]
        self._run(self._autotune, "diagnose", "--quiet", "--out", out, "--", *command)
        return Path(out)

    def real_run(self) -> str:
        """What the script of the latest sweep prints under `autotune run`."""
        return self._run(self._autotune, "run", self._out)

    def log(self) -> str:
        """What the baseline of the latest sweep printed."""
        return min(Path(self._out, "logs").iterdir()).read_text()


def rates(output: str) -> list[float]:
    return [float(rate) for rate in re.findall(r"samples/s ([\d.]+)", output)]


def printed_rate(output: str) -> float:
    """The rate over all epochs but the first, which warms up, or over the only one."""
    return statistics.harmonic_mean(rates(output)[1:] or rates(output))


def verdict(line: str, met: bool) -> bool:
    print(f"{line}: {'met' if met else 'MISSED'}", flush=True)
    return met


def overhead(bench: Bench) -> bool:
    """Compares the same epochs of a trial and of a plain run, by the script's own clock."""
    ratios = []
    for _ in range(7):
        bench.trials("threads=1", STEADY)
        watched = rates(bench.log())
        plain = rates(bench.plain(STEADY, "--epochs", str(len(watched))))
        ratios.append(statistics.median(plain[1:]) / statistics.median(watched[1:]) - 1)
    median = statistics.median(ratios)
    line = f"overhead at 10 ms a step {median:.2%}, from {min(ratios):.2%} to {max(ratios):.2%}"
    return verdict(f"{line} (target 2%)", median < 0.02)


def recording(bench: Bench) -> bool:
    """Times whole runs under `run`, so that the rare stall of a memory reading counts."""
    arguments = ("--epochs", "50")
    bench.trials("threads=1", STEADY, *arguments)
    ratios = [
        printed_rate(bench.plain(STEADY, *arguments)) / printed_rate(bench.real_run()) - 1
        for _ in range(5)
    ]
    median = statistics.median(ratios)
    line = f"`run` costs {median:.2%} at 10 ms a step, from {min(ratios):.2%} to {max(ratios):.2%}"
    return verdict(f"{line} (target 2%)", median < 0.02)


def beside(bench: Bench, other: Bench) -> bool:
    """Times two builds of `autotune` and a plain run, in turn."""
    benches = {"this build": bench, "the other": other}
    overheads: dict[str, list[float]] = {name: [] for name in benches}
    start_ups: dict[str, list[float]] = {name: [] for name in benches}
    for number in range(7):
        plain = statistics.median(rates(bench.plain(STEADY, "--epochs", "10"))[1:])
        for name in sorted(benches, reverse=number % 2 == 1):
            start_ups[name].append(float(benches[name].trials("threads=1", STEADY)[0]["startup_s"]))
            overheads[name].append(plain / statistics.median(rates(benches[name].log())[1:]) - 1)
    for name in benches:
        print(f"{name}: overhead at 10 ms a step {spread(overheads[name], '.2%')}", end=", ")
        print(f"first step after {spread(start_ups[name], '.2f')} s")
    return verdict("overhead (target 2%)", statistics.median(overheads["this build"]) < 0.02)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def accuracy(bench: Bench, script: Path, workers: int, epochs: int) -> bool:
    arguments, began = ("--workers", str(workers)), time.monotonic()
    printed: list[float] = []
    measured: list[float] = []
    while time.monotonic() - began < ACCURACY_S:
        printed.append(printed_rate(bench.plain(script, *arguments, "--epochs", str(epochs))))
        trials = bench.trials(f"num_workers={workers}", script, *arguments)
        measured.append(float(trials[0]["samples_per_s"]))
    plain, reported = statistics.mean(printed), statistics.mean(measured)
    error = reported / plain - 1
    line = f"{script.name} with {workers} workers: {reported:.0f} reported, {plain:.0f} printed"
    line += f" in {len(printed)} pairs"
    return verdict(f"{line}, {error:+.1%} (target 10%)", abs(error) < 0.1)


def case(text: str) -> tuple[Path, int, int]:
    script, workers, epochs = text.rsplit(":", 2)
    return Path(script).resolve(), int(workers), int(epochs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-harness", description=__doc__)
    parser.add_argument("--autotune", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--beside", metavar="AUTOTUNE", help="compare with this other binary")
    parser.add_argument("cases", type=case, nargs="*", metavar="SCRIPT:WORKERS:EPOCHS")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.autotune, folder)
        results = [accuracy(bench, *case) for case in args.cases]
        if args.beside:
            results += [
                beside(bench, Bench(str(Path(args.beside).resolve()), folder)),
                recording(bench),
            ]
        results = results or [overhead(bench), recording(bench)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
