"""What a check is, and what it works with: a folder, programs under a time limit, and figures."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .kit import Kit, Machine

POLL_S = 0.05


class Failed(Exception):
    """The product did not do what the check expects."""


class NotRun(Exception):
    """The check cannot be made on this machine."""


class OutOfTime(Exception):
    """A program was still running at the deadline, and has been killed."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Context], None]
    # Far above the usual time. It keeps a check that hangs from taking the time of all others.
    limit_s: float = 90.0


@dataclass(frozen=True)
class Finished:
    """A program that has ended."""

    code: int
    stdout: str
    stderr: str

    @property
    def last_line(self) -> str:
        return (self.stderr.strip() or self.stdout.strip()).rpartition("\n")[2]


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


@dataclass
class Context:
    """One run of one check."""

    kit: Kit
    machine: Machine
    # Empty at first, and removed afterwards.
    folder: Path
    deadline: float
    environment: dict[str, str]
    # The figures go into the result however the check ends.
    figures: dict[str, Any] = field(default_factory=dict)
    # The ends of these files go into the result of a check that fails.
    logs: list[Path] = field(default_factory=list)

    @property
    def project(self) -> Path:
        """The working directory of the check's programs."""
        project = self.folder / "project"
        project.mkdir(exist_ok=True)
        return project

    def run(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str] | None = None,
        interrupt_when: Callable[[], bool] | None = None,
    ) -> Finished:
        """Runs a program to its end, with a Ctrl-C once `interrupt_when` holds."""
        # Output goes to files, since a pipe would stay open for as long as any descendant lives.
        stem = f"{len(self.logs)}-{Path(command[0]).name}"
        stdout, stderr = self.folder / f"{stem}.stdout", self.folder / f"{stem}.stderr"
        self.logs += [stdout, stderr]
        with stdout.open("wb") as out, stderr.open("wb") as err:
            process = subprocess.Popen(
                command,
                cwd=self.project,
                env={**self.environment, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        try:
            while process.poll() is None:
                if time.monotonic() >= self.deadline:
                    raise OutOfTime
                if interrupt_when is not None and interrupt_when():
                    process.send_signal(signal.SIGINT)
                    interrupt_when = None
                time.sleep(POLL_S)
        finally:
            # Trials are in groups of their own, which autotune's guardian process then kills.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return Finished(
            process.returncode,
            stdout.read_text(errors="replace"),
            stderr.read_text(errors="replace"),
        )

    def succeed(
        self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None
    ) -> str:
        """The output of a program that must end well."""
        done = self.run(command, variables)
        name = " ".join(Path(word).name for word in command[:2])
        expect(done.code == 0, f"`{name}` ended with code {done.code}: {done.last_line}")
        return done.stdout
