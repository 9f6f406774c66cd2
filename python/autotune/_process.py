"""Finds and runs the `autotune` binary, and turns its failures into exceptions."""

from __future__ import annotations

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# How the binary starts its error message, which is the last thing that it writes.
_ERROR_PREFIX = "error: "
_CHECK_FAILED, _INTERRUPTED = 3, 130
# The distributions of the light wheel and of the full one.
_WHEELS = ("autotune-torch", "autotune")


class Error(Exception):
    """autotune refused its input or could not finish. The message is the command line's.

    `exit_code` is the command's: 2 for bad input, and 1 when it could not finish.
    """

    # Tracebacks then show the name by which it is caught.
    __module__ = "autotune"

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def run(arguments: Sequence[str], variables: Mapping[str, str], quiet: bool) -> None:
    """Runs `autotune ARGUMENTS`, and prints its output as it comes unless `quiet`.

    A `KeyboardInterrupt` is raised only after the binary has stopped and written its results.
    """
    with subprocess.Popen(
        [_find_binary(), *arguments],
        env={**_environment(), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout is not None
        try:
            message = _print_until_error(process.stdout, quiet)
            code = process.wait()
        except BaseException:
            process.send_signal(signal.SIGINT)
            try:
                _print_until_error(process.stdout, quiet)
                process.wait()
            finally:
                # Only after a second interrupt is the binary still running. Its journal survives.
                process.kill()
            raise
    if code == _INTERRUPTED:
        raise KeyboardInterrupt
    if code < 0:
        raise Error(f"autotune was killed by {signal.Signals(-code).name}", code)
    if code not in (0, _CHECK_FAILED):
        raise Error(message or f"autotune exited with {code}", code)


def _print_until_error(output: Iterable[str], quiet: bool) -> str:
    """Reads `output` to its end, and returns the error message in it, which is not printed."""
    lines = iter(output)
    for line in lines:
        if line.startswith(_ERROR_PREFIX):
            return (line.removeprefix(_ERROR_PREFIX) + "".join(lines)).strip()
        if not quiet:
            print(line, end="", flush=True)
    return ""


def _find_binary() -> str:
    """Prefers the command installed with this package, whose folder a kernel's PATH may lack."""
    # Imported here because it takes longer than the rest of `import autotune`.
    from importlib import metadata

    site = Path(__file__).parents[1]
    for wheel in _WHEELS:
        for distribution in metadata.distributions(name=wheel, path=[str(site)]):
            for file in distribution.files or []:
                if file.name == "autotune" and os.path.isfile(path := str(file.locate())):
                    return path
    # In a checkout, this package is python/autotune, and scripts/autotune builds the command.
    found = shutil.which("autotune") or shutil.which("autotune", path=site.parent / "scripts")
    if found is None:
        raise Error(
            "the autotune command is neither installed with this package nor on the PATH; "
            "add its folder to the PATH, or install autotune again",
            exit_code=1,
        )
    return found


def _environment() -> dict[str, str]:
    variables = dict(os.environ)
    # Jupyter sets this, which would put colour codes into the error messages.
    variables.pop("CLICOLOR_FORCE", None)
    # A kernel's environment is often not activated, and `python` would then mean another one.
    if importlib.util.find_spec("torch") is not None:
        folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
        variables["PATH"] = os.pathsep.join(folders)
    return variables
