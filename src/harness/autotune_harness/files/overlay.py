"""Moves a forked trial onto overlay mounts of its own, which `autotune` has planned."""

from __future__ import annotations

import errno
import functools
import os
from typing import Any

from ..base.patches import Call, Patches

_CLONE_NEWNS = 0x20000
_MNT_DETACH = 2


def enter(plan: dict[str, Any]) -> None:
    """Swaps the server's overlays for the trial's. The process must have a single thread."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int, what: str) -> None:
        if result != 0:
            code = ctypes.get_errno()
            raise OSError(code, f"cannot protect {what}: {os.strerror(code)}")

    folder = os.getcwd()
    check(libc.unshare(_CLONE_NEWNS), "the trial's files")
    for path in plan["detach"]:
        check(libc.umount2(os.fsencode(path), _MNT_DETACH), path)
    os.chdir(plan["scratch"])
    for mount in plan["mounts"]:
        source, target, options = (os.fsencode(mount[k]) for k in ("source", "target", "options"))
        flags = ctypes.c_ulong(mount["flags"])
        check(libc.mount(source, target, b"overlay", flags, options), mount["target"])
    os.chdir(folder)


def allow_renames() -> None:
    """An overlay refuses to rename a folder that was there before it, or to move a file to
    another overlay. Both work on the real disk, so they are done by copying."""
    patches = Patches("file protection", essential=True)
    for name in ("rename", "replace"):
        # Not a function, which the pathlib of Python 3.9 would turn into a method.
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
