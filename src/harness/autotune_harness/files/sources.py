"""Notes the project's files that the script imports, or reads as configuration."""

from __future__ import annotations

import os
import posix
from collections import defaultdict
from types import FrameType
from typing import Any

from ..base import callsites
from ..protocol import file_notes
from . import redirect

_JSON = ".json"
_CONFIGURATION = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", _JSON)
ENDINGS = (".py", *_CONFIGURATION)
# A larger file is a list of samples, labels or tokens.
_LARGEST_CONFIGURATION_BYTES = 256 << 10
# A line of the script that reads this many JSON files is reading samples.
_MANY_FILES = 16
# These modules open a file to copy it, as for a snapshot of the code.
_COPIERS = ("shutil", "tarfile", "zipfile")
_LOADER_CODE = os.path.join("torch", "utils", "data", "")


class SourceWatch:
    """The project is everything under `folders`."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = tuple(os.path.join(folder, "") for folder in folders)
        self._seen: set[str] = set()
        self._dropped: set[str] = set()
        # The JSON files that each line of the script has read, spelt as it gave them.
        self._json_by_line: dict[str, list[str]] = defaultdict(list)
        # The folders that are known to hold samples, so that opening one more costs little.
        self._sample_folders: tuple[str, ...] = ()

    def on_exec(self, code: Any) -> None:
        """An import runs the module's code, even where it reads only cached bytecode."""
        file = getattr(code, "co_filename", "")
        if file.endswith(".py") and (path := self._in_project(file)) and path not in self._seen:
            self._seen.add(path)
            _note_source(path)

    def on_read(self, file: str) -> None:
        """Notes a file with one of the `ENDINGS` as a source, unless it holds data."""
        if file.startswith(self._sample_folders) and file.endswith(_JSON):
            return
        path = self._in_project(file)
        if path is None or path in self._seen:
            return
        frames = list(callsites.frames())
        if frames and frames[0].f_globals.get("__name__") in _COPIERS:
            return
        self._seen.add(path)
        if file.endswith(".py") or not _is_data(path, frames):
            _note_source(path)
        if file.endswith(_JSON):
            self._count_json(file)

    def drop(self, file: str) -> None:
        """Notes that a file has turned out to be data, or the script's own output."""
        if (path := self._in_project(file)) and path not in self._dropped:
            self._dropped.add(path)
            file_notes.note(file_notes.NotASource(path))

    def _in_project(self, file: str) -> str | None:
        if file.startswith("<"):
            return None
        path = redirect.logical(os.path.abspath(file))
        return path if path.startswith(self._folders) and not callsites.is_library(path) else None

    def _count_json(self, file: str) -> None:
        own = callsites.own_frames()
        line = next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in own), "")
        files = self._json_by_line[line]
        files.append(file)
        if len(files) < _MANY_FILES:
            return
        # The earliest files may be configuration that the same helper function has read.
        folder = _shared_folder(files[_MANY_FILES // 2 :])
        self._sample_folders += (folder,)
        for sample in self._json_by_line.pop(line):
            if sample.startswith(folder):
                self.drop(sample)


def _note_source(path: str) -> None:
    file_notes.note(file_notes.Source(path, posix.stat(path).st_mtime_ns))


def _shared_folder(files: list[str]) -> str:
    """The files' common folder, spelt as in their paths. `os.path.commonpath` would tidy it."""
    folder = files[0]
    while not all(file.startswith(folder) for file in files):
        folder = folder[: folder.rfind(os.sep, 0, -1) + 1]
    return folder


def _is_data(path: str, frames: list[FrameType]) -> bool:
    if any(_LOADER_CODE in frame.f_code.co_filename for frame in frames):
        return True
    # A data set may well read its own settings, but hardly from JSON.
    if path.endswith(_JSON) and any(map(_is_in_data_set, frames)):
        return True
    return posix.stat(path).st_size > _LARGEST_CONFIGURATION_BYTES


def _is_in_data_set(frame: FrameType) -> bool:
    if frame.f_code.co_varnames[:1] != ("self",):
        return False
    return any(kind.__name__ == "Dataset" for kind in type(frame.f_locals.get("self")).__mro__)
