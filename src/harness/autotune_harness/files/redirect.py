"""Sends the script's writes to a layer of its own, where no overlay can be mounted."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import posix
import stat
import sys
from collections.abc import Iterator
from typing import Any

from ..base import env
from ..base.imports import after_import
from ..base.monkey_patches import Call, MonkeyPatches
from .layers import Layers

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Functions that open a file in compiled code: module, name, the path's position and keyword, and
# whether they may write.
_COMPILED = [
    ("torch", "save", 1, "f", True),
    ("torch", "load", 0, "f", False),
    ("torch.jit", "save", 1, "f", True),
    ("torch.jit", "load", 0, "f", False),
    ("safetensors", "serialize_file", 1, "filename", True),
    ("safetensors", "safe_open", 0, "filename", False),
    ("_sqlite3", "connect", 0, "database", True),
    ("cv2", "imwrite", 0, "filename", True),
    ("cv2", "imread", 0, "filename", False),
]

_patches = MonkeyPatches("file protection", essential=True)
_layers = Layers([])
_direct: tuple[str, ...] = ()


def install(folders: list[str]) -> None:
    global _direct
    given = os.environ[env.DIRECT].split(os.pathsep)
    _direct = tuple(folder + "/" for folder in given if folder != "/dev")
    switch(folders)
    _patches.set(io, "open", _bind(_open, io.open))
    _patches.set(builtins, "open", io.open)
    for names, redirected in [
        ("open", _open_descriptor),
        ("stat access getxattr listxattr chdir", _inspect),
        ("lstat readlink", functools.partial(_inspect, follow=False)),
        ("chmod chown utime truncate setxattr", _change),
        ("listdir", _listdir),
        ("scandir", _scandir),
        ("mkdir", _mkdir),
        ("remove unlink", functools.partial(_remove, False)),
        ("rmdir", functools.partial(_remove, True)),
        ("rename replace", _rename),
        ("link", _link),
        ("symlink", _symlink),
        ("getcwd", lambda original: _layers.logical(original())),
    ]:
        for name in names.split():
            if hasattr(os, name):
                _replace(name, _bind(redirected, getattr(os, name)))
    # Removal by descriptor would see one layer of a folder only.
    after_import("shutil", _remove_trees_by_name)
    for module, name, position, keyword, writes in _COMPILED:
        function = (name, position, keyword, writes)
        after_import(module, functools.partial(_redirect_compiled, *function))


def switch(folders: list[str]) -> None:
    global _layers
    _layers = Layers(folders)


def logical(place: str) -> str:
    """The path by which the script knows an open file."""
    return _layers.logical(place)


def needs_copy(file: str) -> bool:
    """Whether a write to the file would have to copy it first."""
    path = _resolved(file, follow=True)
    return path is not None and _layers.find(path) != _layers.folders[0] + path


def _bind(redirected: Any, original: Call) -> Any:
    # A `partial` is used, since a class that stores a function (as pathlib does) makes it a method.
    return functools.update_wrapper(functools.partial(redirected, original), original)


def _replace(name: str, redirected: Call) -> None:
    for supported in (os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if getattr(os, name) in supported:
            supported.add(redirected)
    _patches.set(os, name, redirected)
    # Before Python 3.11 pathlib keeps its own references, and a `.pth` file may have loaded it.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if hasattr(accessor, name):
        from_os = getattr(accessor, name) is getattr(posix, name)
        if from_os or name == "open":
            _patches.set(accessor, name, redirected if from_os else io.open)


def _remove_trees_by_name(shutil: Any) -> None:
    _patches.set(shutil, "_use_fd_functions", False)
    _patches.set(shutil, "_rmtree_impl", shutil._rmtree_unsafe)


def _redirect_compiled(name: str, position: int, keyword: str, writes: bool, module: Any) -> None:
    def place(given: Any) -> Any:
        if not isinstance(given, (str, os.PathLike)) or str(given).startswith((":", "file:")):
            return given
        return _for_writing(given, keep=name == "connect") if writes else _for_reading(given)

    def around(original: Call, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], place(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = place(kwargs[keyword])
        return original(*args, **kwargs)

    if hasattr(module, name):
        _patches.wrap(module, name, around)


def _absolute(given: Any, dir_fd: int | None = None) -> str | None:
    """The absolute path that the script means, or `None` for a path that is not redirected."""
    if isinstance(given, int) or not (path := os.fsdecode(given)):
        return None
    if not path.startswith("/"):
        start = posix.getcwd() if dir_fd is None else posix.readlink(f"/proc/self/fd/{dir_fd}")
        path = f"{start}/{path}"
    plain = _layers.logical(os.path.normpath(path))
    # People keep files in /dev/shm. Compiled code, as for a loader's batches, still writes there.
    is_device = plain.startswith("/dev/") and not (plain + "/").startswith("/dev/shm/")
    if is_device or (plain + "/").startswith(_direct):
        return None
    # What `..` means depends on the links before it.
    return _layers.logical(path) if "/.." in path else plain


def _resolved(given: Any, dir_fd: int | None = None, follow: bool = False) -> str | None:
    path = _absolute(given, dir_fd)
    return path and _absolute(_layers.resolve(path, follow))


def _for_reading(given: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
    if (path := _absolute(given, dir_fd)) is None:
        return given
    place = _layers.read(_layers.resolve(path, follow))
    return given if place == path and (os.path.isabs(given) or not _in_layer()) else place


def _in_layer() -> bool:
    """Whether the script has changed into a folder that it made."""
    return _layers.logical(posix.getcwd()) != posix.getcwd()


def _for_writing(
    given: Any, dir_fd: int | None = None, keep: bool = True, new: bool = False
) -> Any:
    if (path := _resolved(given, dir_fd, follow=True)) is None:
        return _for_reading(given, dir_fd)
    if _layers.exists(path):
        if new:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), given)
        mode = posix.stat(_layers.find(path)).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return _layers.find(path)
    return _layers.write(path, keep)


def _open(original: Call, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener") is not None:
        return original(file, mode, *args, **kwargs)
    if set(mode) & set("wax+"):
        place = _for_writing(file, keep="w" not in mode, new="x" in mode)
    else:
        place = _for_reading(file)
    return original(place, mode, *args, **kwargs)


def _open_descriptor(
    original: Call, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
) -> Any:
    if flags & _WRITING:
        if not flags & os.O_CREAT:
            posix.stat(_for_reading(path, dir_fd), dir_fd=dir_fd)
        place = _for_writing(path, dir_fd, not flags & os.O_TRUNC, bool(flags & os.O_EXCL))
    else:
        place = _for_reading(path, dir_fd)
    return original(place, flags, mode, dir_fd=dir_fd)


def _inspect(original: Call, /, path: Any, *args: Any, follow: bool = True, **kwargs: Any) -> Any:
    try:
        place = _for_reading(path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", follow))
    except FileNotFoundError:
        if original is posix.access:
            return False
        raise
    return original(place, *args, **kwargs)


def _change(original: Call, /, path: Any, *args: Any, **kwargs: Any) -> Any:
    _inspect(posix.stat, path, dir_fd=kwargs.get("dir_fd"))
    return original(_for_writing(path, kwargs.get("dir_fd")), *args, **kwargs)


def _listdir(original: Call, /, path: Any = None) -> Any:
    folder = _resolved(path or ".", follow=True)
    if folder is None:
        return original(path)
    names = list(_layers.entries(folder))
    return [os.fsencode(name) for name in names] if isinstance(path, bytes) else names


def _scandir(original: Call, /, path: Any = None) -> Any:
    folder = _resolved(path or ".", follow=True)
    if folder is None or _layers.find(folder) == folder:
        return original(_for_reading(path or "."))
    found = _layers.entries(folder).values()
    return _Listing([_Entry(os.fsdecode(path or "."), entry) for entry in found])


class _Entry:
    """A directory entry from any layer, under the path that the script asked for."""

    def __init__(self, folder: str, entry: os.DirEntry[str]) -> None:
        self.path = os.path.join(folder, entry.name)
        self._entry = entry

    def __fspath__(self) -> str:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)


class _Listing(contextlib.AbstractContextManager["_Listing"], Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _mkdir(original: Call, /, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    if (folder := _resolved(path, dir_fd)) is None:
        original(path, mode, dir_fd=dir_fd)
    else:
        _layers.make_folder(folder, mode)


def _remove(folder: bool, original: Call, /, path: Any, *, dir_fd: int | None = None) -> None:
    if (entry := _resolved(path, dir_fd)) is None:
        original(path, dir_fd=dir_fd)
    else:
        _layers.remove(entry, folder)


def _rename(original: Call, /, src: Any, dst: Any, **folders: Any) -> None:
    old, new = _resolved(src, folders.get("src_dir_fd")), _resolved(dst, folders.get("dst_dir_fd"))
    if old and new:
        _layers.rename(old, new)
    elif old:
        import shutil

        (shutil.copytree if os.path.isdir(old) else shutil.copy2)(old, dst)
        (shutil.rmtree if os.path.isdir(old) else os.unlink)(old)
    else:
        original(src, _layers.write(new, keep=False) if new else dst, **folders)


def _link(original: Call, /, src: Any, dst: Any, **folders: Any) -> None:
    # The source is copied first, or a write to the new name would reach the user's file.
    old = _for_writing(src, folders.get("src_dir_fd"))
    original(old, _for_writing(dst, folders.get("dst_dir_fd"), new=True), **folders)


def _symlink(original: Call, /, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    new = _resolved(dst, kwargs.get("dir_fd"))
    if new and _layers.exists(new):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), dst)
    original(src, _layers.write(new, keep=False) if new else dst, *args, **kwargs)
