"""Notices the operations for which the file protection has to copy a large file.

Redirection makes its own copies, and checks each. An overlay copies inside the kernel, so the
check has to come before the call that causes it.
"""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Any

from ..base import env
from ..base.imports import after_import
from ..base.monkey_patches import Call, MonkeyPatches
from . import overlay, redirect, space

_UNDER_OVERLAY = env.OVERLAY in os.environ


def size_to_copy(file: Any) -> int | None:
    """The size of a large file that a write would have to copy first."""
    try:
        about = os.stat(file)
    except (OSError, TypeError, ValueError):
        return None
    if about.st_size < space.LARGE_BYTES or not stat.S_ISREG(about.st_mode) or not about.st_nlink:
        return None
    needs_copy = overlay.needs_copy if _UNDER_OVERLAY else redirect.needs_copy
    return about.st_size if needs_copy(os.fsdecode(file)) else None


def on_open(file: Any, flags: int) -> None:
    """Hears of a file that is being opened with write access."""
    if isinstance(file, int) or flags & os.O_TRUNC:
        return
    if _UNDER_OVERLAY:
        _check(file)
    if flags & os.O_RDWR:
        space.note_if_copied(redirect.logical(os.path.abspath(os.fsdecode(file))))


def on_database(database: Any) -> None:
    """SQLite takes a path, or a URI that may ask for read access alone."""
    path, _, options = os.fsdecode(database).partition("?")
    if "mode=ro" not in options and "immutable=1" not in options:
        on_open(path.removeprefix("file:"), os.O_RDWR)


def on_change(file: Any, *_: Any) -> None:
    """An overlay also copies a file that is renamed, linked, cut, or given other attributes."""
    if _UNDER_OVERLAY and not isinstance(file, int) and not os.path.islink(file):
        _check(file)


def watch_libraries(patches: MonkeyPatches) -> None:
    """h5py and lmdb open their files in compiled code, which raises no audit event."""
    after_import("h5py", lambda h5py: patches.wrap(h5py.File, "__init__", _open_hdf5))
    after_import("lmdb", lambda lmdb: patches.wrap(lmdb, "open", _open_lmdb))


def _open_hdf5(original: Call, handle: Any, /, name: Any, *args: Any, **kwargs: Any) -> None:
    if (args[0] if args else kwargs.get("mode")) in ("r+", "a"):
        _open_in_library(name)
    original(handle, name, *args, **kwargs)


def _open_lmdb(original: Call, /, path: Any, *args: Any, **kwargs: Any) -> Any:
    if not (args[2] if len(args) > 2 else kwargs.get("readonly")):
        _open_in_library(os.path.join(os.fsdecode(path), "data.mdb"))
        _open_in_library(path)
    return original(path, *args, **kwargs)


def _open_in_library(file: Any) -> None:
    with contextlib.suppress(TypeError):
        _check(file)
        if _UNDER_OVERLAY:
            space.note_if_copied(os.path.abspath(os.fsdecode(file)))


def _check(file: Any) -> None:
    if size_bytes := size_to_copy(file):
        space.before_copy(os.path.abspath(os.fsdecode(file)), size_bytes)
