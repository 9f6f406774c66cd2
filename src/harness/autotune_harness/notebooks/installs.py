"""Skips the package installs that a notebook asks for.

This covers a line that only installs, and pip in any Python process that the notebook starts.
`installer.sh` covers the package managers that a shell finds on the PATH.
"""

from __future__ import annotations

import re
import sys

from ..base import log
from ..base.imports import after_import
from ..base.monkey_patches import Call, MonkeyPatches

_CHANGES = frozenset(("install", "uninstall", "remove", "update", "upgrade", "add", "sync"))
_ONE_COMMAND = re.compile(r"(%|!!?)?\s*(pip3?|conda|mamba|micromamba|uv)\s[^&;|\n]*")
# These magics start the program by its full path, whatever else is in the line.
_MAGIC = re.compile(r"%?(conda|mamba|micromamba|uv)\s.*")


def skip(line: str) -> bool:
    """Whether this line of a cell only installs packages. If so, says that it is skipped."""
    is_installer = _ONE_COMMAND.fullmatch(line) or _MAGIC.fullmatch(line)
    return bool(is_installer) and _skip_if_changing(line.split())


def skip_in_pip(patches: MonkeyPatches) -> None:
    def main(original: Call, /, args: list[str] | None = None) -> object:
        words = ["pip", *(sys.argv[1:] if args is None else args)]
        return 0 if _skip_if_changing(words) else original(args)

    after_import("pip._internal.cli.main", lambda module: patches.wrap(module, "main", main))


def _skip_if_changing(words: list[str]) -> bool:
    changes = not _CHANGES.isdisjoint(words)
    if changes:
        log.say(f"skipped `{' '.join(words)}`, since a notebook may not change your packages")
    return changes
