"""Notices what reading a sample does besides giving it: random draws, writes, and files read."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import pathlib
import random
import socket
import stat
import sys
import threading
import time
from typing import Any

import torch

from .generators import Generators

# A read that calls one of these gives or does something new each time. The first two are where
# a generator that is made for one sample gets its seed.
_NOT_REPEATABLE: list[Any] = [(os, "urandom"), (random, "_urandom"), (builtins, "print")]
_NOT_REPEATABLE += [(os, name) for name in ("remove", "unlink", "rename", "replace", "system")]
_NOT_REPEATABLE += [(socket.SocketIO, "readinto"), (torch, "initial_seed")]
# The first argument of these is a file or folder on which the sample depends.
_TAKE_A_PATH = [(builtins, "open"), (io, "open")]
_TAKE_A_PATH += [(os, name) for name in ("open", "stat", "listdir", "scandir")]
# A file's time of change moves in steps, so a second change within this time may not show.
_TIMESTAMP_STEP_NS, _COARSE_TIMESTAMP_STEP_NS = 50_000_000, 2_000_000_000
# Buffers and seeks make a reader take in some bytes twice.
_MOST_READ_OVER_SIZE = 3
_LONGEST_PATH = 4096
# A `ReadEffects` does not note calls by these names.
_stat, _listdir = os.stat, os.listdir


def file_version(path: str) -> tuple[int, int, int] | None:
    """A file's time of change, size and inode. `None` if there is no such file."""
    try:
        about = _stat(path)
    except (OSError, ValueError):
        return None
    return about.st_ctime_ns, about.st_size, about.st_ino


class ReadEffects:
    """Watches this thread for the length of a `with` block.

    Python cannot see which file compiled code opens, but Linux counts the bytes that a thread
    reads. If the files seen do not account for them, the source of the sample is unknown. With
    `follows_paths`, any path that a Python function holds counts as read, which is slower.
    """

    def __init__(self, generators: Generators, logs: list[Any], follows_paths: bool) -> None:
        """`logs` are the files that the data set holds open for writing."""
        self._generators, self._logs = generators, logs
        self._follows_paths = follows_paths and sys.getprofile() is None
        self._paths: set[str] = set()
        # The texts that Python functions have held, each with the file that it names.
        self._texts: dict[Any, str | None] = {}
        self._must_be_repeated = False
        # Reading may have used files that only `follows_paths` would show.
        self.has_unseen_reads = False

    def __enter__(self) -> ReadEffects:
        self._thread, self._began_ns = threading.get_ident(), time.time_ns()
        self._counter, self._before = _ByteCounter(), self._positions()
        self._replaced: list[tuple[Any, str, Any]] = []
        images = [(sys.modules["cv2"], "imread")] if "cv2" in sys.modules else []
        for holder, name in _NOT_REPEATABLE:
            self._call_before(holder, name, self._note_effect)
        for holder, name in _TAKE_A_PATH + images:
            self._call_before(holder, name, self._note_path)
        self._call_before(random.Random, "seed", self._note_seed)
        if self._follows_paths:
            sys.setprofile(self._note_variables)
        return self

    def __exit__(self, *_error: object) -> None:
        if self._follows_paths:
            sys.setprofile(None)
        for holder, name, original in self._replaced:
            setattr(holder, name, original)
        self._counter.close()

    def must_be_repeated(self) -> bool:
        """Whether the work so far has drawn a random number or has had an effect."""
        wrote = self._counter.is_available and self._counter.read_and_written()[1] > 0
        return self._must_be_repeated or wrote or self._positions() != self._before

    def sources(self, open_files: dict[str, bool]) -> dict[str, Any] | None:
        """The version of each file that the work so far may depend on. `None` if a later change
        to its source could go unnoticed. `open_files` is from `files_held_open`."""
        files = {path: file_version(path) for path in list(self._paths)}
        read_bytes = self._counter.read_and_written()[0] if self._counter.is_available else 0
        is_explained = read_bytes <= _MOST_READ_OVER_SIZE * _total_size(files)
        named = set(filter(None, list(self._texts.values()))) - files.keys()
        self.has_unseen_reads = bool(named) or not (is_explained and self._counter.is_available)
        if self.has_unseen_reads and not self._follows_paths:
            return None
        files.update((path, file_version(path)) for path in named)
        is_explained = read_bytes <= _MOST_READ_OVER_SIZE * _total_size(files)
        # Logs and databases are open for writing, and change all the time.
        held = (
            path for path, is_writable in open_files.items() if not is_writable or not is_explained
        )
        files.update((path, file_version(path)) for path in held)
        is_known = read_bytes <= _MOST_READ_OVER_SIZE * _total_size(files)
        return files if is_known and not any(map(self._is_recent, files.values())) else None

    def _is_recent(self, version: Any) -> bool:
        if version is None:
            return False
        step = _TIMESTAMP_STEP_NS if version[0] % 10**9 else _COARSE_TIMESTAMP_STEP_NS
        return bool(self._began_ns - step < version[0] < time.time_ns() + step)

    def _positions(self) -> Any:
        return self._generators.states(), [each.closed or each.tell() for each in self._logs]

    def _call_before(self, holder: Any, name: str, note: Any) -> None:
        original = getattr(holder, name)

        def noting(*arguments: Any, **options: Any) -> Any:
            if threading.get_ident() == self._thread:
                note(*(arguments or options.values()), options.get("mode"))
            return original(*arguments, **options)

        self._replaced.append((holder, name, original))
        setattr(holder, name, noting)

    def _note_effect(self, *_arguments: Any) -> None:
        self._must_be_repeated = True

    def _note_seed(self, _generator: Any, seed: Any, *_rest: Any) -> None:
        self._must_be_repeated |= seed is None

    def _note_path(self, path: Any, mode: Any = None, *_rest: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            self._paths.add(os.path.abspath(os.fsdecode(path)))
            self._must_be_repeated |= isinstance(mode, str) and "r" not in mode

    def _note_variables(self, frame: Any, event: str, _result: Any) -> None:
        if event != "return" or frame.f_globals is globals():
            return
        for value in list(frame.f_locals.values()):
            for each in value[:8] if type(value) in (tuple, list) else (value,):
                text = os.fspath(each) if issubclass(type(each), pathlib.PurePath) else each
                if type(text) in (str, bytes) and len(text) < _LONGEST_PATH:
                    self._note_if_file(text)

    def _note_if_file(self, text: Any) -> None:
        if text not in self._texts:
            self._texts[text] = None
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG(_stat(text).st_mode):
                    self._texts[text] = os.path.abspath(os.fsdecode(text))


def _total_size(files: dict[str, Any]) -> int:
    return sum(version[1] for version in files.values() if version)


class _ByteCounter:
    """The bytes that this thread has read and written through the system since it was made."""

    def __init__(self) -> None:
        self._start, self._own_bytes = (0, 0), 0
        try:
            self._file = io.FileIO("/proc/thread-self/io")
            self._start, self.is_available = self.read_and_written(), True
        except (OSError, ValueError):
            self.is_available = False

    def read_and_written(self) -> tuple[int, int]:
        text = os.pread(self._file.fileno(), 256, 0)
        _, read, _, written, _ = text.split(None, 4)
        counts = int(read) - self._own_bytes - self._start[0], int(written) - self._start[1]
        self._own_bytes += len(text)
        return counts

    def close(self) -> None:
        if self.is_available:
            self._file.close()


def files_held_open() -> dict[str, bool]:
    """The files that this process can read without opening them, as h5py and `np.memmap` do, each
    with whether it is open for writing too."""
    found = {}
    with contextlib.suppress(OSError):
        for link in (f"/proc/self/fd/{number}" for number in _listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                path, access = os.readlink(link), os.lstat(link).st_mode
                is_file = not path.startswith("/proc/") and stat.S_ISREG(_stat(path).st_mode)
                if is_file and access & stat.S_IRUSR:
                    found[path] = bool(access & stat.S_IWUSR)
    return found
