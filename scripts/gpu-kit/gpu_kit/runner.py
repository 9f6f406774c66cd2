"""Runs checks in turn within the time limit, and keeps the result file up to date."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
import traceback
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from .context import Check, Context, Failed, NotRun, OutOfTime
from .kit import Kit, Machine, Unusable

LOG_CHARACTERS = 4000
NO_TIME = "it did not fit into the time limit; run it with --only"
STOPPED = "the kit was stopped before this check ended"


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not-run"


@dataclass
class Result:
    name: str
    # What stays in the file if the machine is taken away.
    status: Status = Status.NOT_RUN
    reason: str | None = STOPPED
    seconds: float = 0.0
    figures: dict[str, Any] = field(default_factory=dict)
    logs: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ResultFile:
    path: Path
    machine: dict[str, Any]
    began: float

    def write(self, results: list[Result]) -> None:
        """Replaces the file in one step, so that it is whole whenever the kit is killed."""
        content = {
            "format": 1,
            **self.machine,
            "seconds": round(time.monotonic() - self.began, 1),
            "checks": [asdict(result) for result in results],
        }
        if self.path.exists() and not self.path.is_file():
            raise Unusable(f"{self.path} is not a plain file; give --out the name of one")
        partial = Path(f"{self.path}.partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps(content, indent=2) + "\n")
            partial.replace(self.path)
        except OSError as error:
            raise Unusable(
                f"cannot write {self.path} ({error.strerror}); name another file with --out"
            ) from error


def select(checks: list[Check], words: list[str]) -> list[Check]:
    """The checks whose names contain any of the words, or all if there is no word."""
    for word in words:
        if not any(word in check.name for check in checks):
            raise Unusable(f"no check has `{word}` in its name; --list names them")
    return [check for check in checks if not words or any(word in check.name for word in words)]


def exit_code(results: list[Result]) -> int:
    statuses = {result.status for result in results}
    return 1 if Status.FAILED in statuses else 3 if Status.NOT_RUN in statuses else 0


def run_checks(
    checks: list[Check], kit: Kit, machine: Machine, deadline: float, file: ResultFile
) -> list[Result]:
    results = [Result(check.name) for check in checks]
    file.write(results)
    scratch = Path(tempfile.mkdtemp(prefix="gpu-check-"))
    try:
        for number, check in enumerate(checks):
            result = results[number]
            if time.monotonic() < deadline:
                folder = scratch / str(number)
                ends = min(deadline, time.monotonic() + check.limit_s)
                context = Context(kit, machine, folder, ends, _environment(folder))
                _run_check(check, context, result, limited_by_kit=ends == deadline)
            else:
                result.reason = NO_TIME
            file.write(results)
            reason = f": {result.reason}" if result.reason else ""
            line = f"{result.status.value:8}{result.seconds:4.0f} s  {check.name}{reason}"
            print(line, flush=True)
    except KeyboardInterrupt:
        file.write(results)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return results


def _environment(folder: Path) -> dict[str, str]:
    """Keeps temporary files and caches in a check's folder, so no check helps another."""
    (folder / "tmp").mkdir(parents=True)
    private = {"TMPDIR": str(folder / "tmp"), "XDG_CACHE_HOME": str(folder / "cache")}
    return {**os.environ, **private}


def _run_check(check: Check, context: Context, result: Result, limited_by_kit: bool) -> None:
    began = time.monotonic()
    result.figures = context.figures
    try:
        check.run(context)
        result.status, result.reason = Status.PASSED, None
    except NotRun as why:
        result.reason = str(why)
    except Failed as why:
        result.status, result.reason = Status.FAILED, str(why)
    except OutOfTime:
        if limited_by_kit:
            result.reason = NO_TIME
        else:
            result.status, result.reason = Status.FAILED, f"it took over {check.limit_s:g} s"
    except Exception as error:
        # Such as a result file of autotune's that lacks a key. The other checks still run.
        result.status, result.reason = Status.FAILED, repr(error)
        result.logs["traceback"] = traceback.format_exc()
    result.seconds = round(time.monotonic() - began, 1)
    if result.status is Status.FAILED:
        for log in context.logs:
            if log.is_file() and (text := log.read_text(errors="replace")):
                result.logs[log.name] = text[-LOG_CHARACTERS:]
