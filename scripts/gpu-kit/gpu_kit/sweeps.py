"""Runs `autotune` on the kit's workloads, and reads the result files that it leaves."""

from __future__ import annotations

import csv
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .context import Context, NotRun, expect

# A row of trials.csv.
Row = dict[str, str]

OUT = "out"
MEASURED = ("ok", "pruned")
INTERRUPTED = 130


@dataclass(frozen=True)
class Sweep:
    """A results folder."""

    folder: Path

    @property
    def summary(self) -> Any:
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def findings(self) -> dict[str, str]:
        return {finding["code"]: finding["message"] for finding in self.summary["findings"]}

    def table(self, name: str) -> list[Row]:
        with (self.folder / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def trials(self, *phases: str) -> list[Row]:
        return [row for row in self.table("trials.csv") if not phases or row["phase"] in phases]

    def log(self, row: Row) -> Path:
        return self.folder / f"logs/trial-{int(row['trial']):04}.log"


def autotune(context: Context, *arguments: str) -> list[str]:
    return [str(context.kit.folder / "autotune"), *arguments]


def workload(context: Context, name: str, *arguments: str) -> list[str]:
    """The command that runs a script of `workloads/`, at a size that suits the card."""
    size = ["--small"] if context.machine.simulated else []
    return [sys.executable, str(context.kit.folder / "workloads" / name), *arguments, *size]


def tune(context: Context, options: list[str], script: list[str]) -> Sweep:
    """A whole `tune`."""
    context.succeed(autotune(context, "tune", "--out", OUT, *options, "--", *script))
    return _on_the_card(context)


def search(
    context: Context,
    knobs: Mapping[str, str],
    script: list[str],
    variables: Mapping[str, str] | None = None,
) -> Sweep:
    """One trial of the baseline and of each combination of `knobs`, with no confirmation runs."""
    options = [word for name, values in knobs.items() for word in ["--knob", f"{name}={values}"]]
    options += ["--strategy", "grid"] if knobs else ["--trials", "1"]
    journal = context.project / OUT / "journal.jsonl"
    done = context.run(
        autotune(context, "tune", "--out", OUT, *options, "--", *script),
        variables,
        interrupt_when=lambda: journal.exists() and b'"search_ended"' in journal.read_bytes(),
    )
    forced = (variables or {}).get("AUTOTUNE_PROTECTION")
    if done.code == 2 and f"AUTOTUNE_PROTECTION={forced}, but" in done.stderr:
        raise NotRun(f"this machine does not offer it: {done.last_line}")
    if done.code not in (0, INTERRUPTED):
        context.logs += sorted(journal.with_name("logs").glob("*.log"))[-2:]
    expect(done.code in (0, INTERRUPTED), f"`tune` ended with code {done.code}: {done.last_line}")
    context.succeed(autotune(context, "report", OUT))
    return _on_the_card(context)


def expect_measured(context: Context, sweep: Sweep, rows: list[Row]) -> None:
    expect(rows, "there was no trial")
    failed = [row for row in rows if row["status"] not in MEASURED]
    context.logs += [sweep.log(row) for row in failed[:3]]
    told = [f"trial {row['trial']} is {row['status']}: {row['message']}" for row in failed]
    expect(not failed, "; ".join(told))


def _on_the_card(context: Context) -> Sweep:
    sweep = Sweep(context.project / OUT)
    expect_measured(context, sweep, sweep.trials("baseline")[:1])
    device, name = sweep.summary["device"], sweep.summary["device_name"]
    expect(name == context.machine.card, f"the sweep ran on {device} ({name})")
    return sweep
