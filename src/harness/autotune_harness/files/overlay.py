"""Moves a forked trial onto overlay mounts of its own, which `autotune` has planned."""

from __future__ import annotations

import errno
import functools
import json
import os
from collections.abc import Container
from typing import Any

from ..base import env
from ..base.monkey_patches import Call, MonkeyPatches

_CLONE_NEWNS = 0x20000
_MNT_DETACH = 2
# These errors mean that the server has no such mount, as when its folder has been deleted.
_NOT_MOUNTED = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.EINVAL)

# For each overlaid folder, where its changed files go. `None` for one that is written directly.
_copies: dict[str, str | None] = json.loads(os.environ.get(env.OVERLAY, "{}"))


def enter(plan: dict[str, Any]) -> None:
    """Swaps the server's overlays for the trial's. The process must have a single thread."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int, what: str, harmless: Container[int] = ()) -> None:
        if result != 0 and (code := ctypes.get_errno()) not in harmless:
            raise OSError(code, f"cannot protect {what}: {os.strerror(code)}")

    folder = os.getcwd()
    check(libc.unshare(_CLONE_NEWNS), "the trial's files")
    for path in plan["detach"]:
        check(libc.umount2(os.fsencode(path), _MNT_DETACH), path, _NOT_MOUNTED)
    os.chdir(plan["scratch"])
    for mount in plan["mounts"]:
        source, target, options = (os.fsencode(mount[k]) for k in ("source", "target", "options"))
        flags = ctypes.c_ulong(mount["flags"])
        result = libc.mount(source, target, b"overlay", flags, options)
        check(result, mount["target"], mount["harmless_errors"])
    os.chdir(folder)
    _copies.clear()
    _copies.update(plan["copies"])
    os.environ[env.OVERLAY] = json.dumps(_copies)


def needs_copy(file: str) -> bool:
    """Whether the kernel would copy the file before a write to it."""
    path = folder = os.path.realpath(file)
    while folder not in _copies and folder != "/":
        folder = os.path.dirname(folder)
    upper = _copies.get(folder)
    return upper is not None and not os.path.exists(upper + path[len(folder) :])


def allow_renames() -> None:
    """An overlay refuses to rename a folder that was there before it, or to move a file to
    another overlay. Both work on the real disk, so they are done by copying."""
    patches = MonkeyPatches("file protection", essential=True)
    for name in ("rename", "replace"):
        # A `partial` is used, since the pathlib of Python 3.9 would turn a function into a method.
        patches.set(os, name, functools.partial(_rename, getattr(os, name)))


def _rename(original: Call, /, src: Any, dst: Any, **folders: Any) -> None:
    try:
        original(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()):
            raise
        import shutil

        if os.path.isdir(src) and not os.path.islink(src):
            if os.path.isdir(dst):
                os.rmdir(dst)
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:
            if os.path.lexists(dst):
                os.unlink(dst)
            shutil.copy2(src, dst, follow_symlinks=False)
            os.unlink(src)
