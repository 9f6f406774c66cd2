"""A copy-on-write view of the file system, kept in folders that mirror absolute paths.

Paths here are absolute and normalised. The first layer takes every change. A deleted path is a
link to itself, so one failed look-up says that the path or a folder above it is gone.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import posix
import stat
from _io import BufferedWriter, FileIO
from collections.abc import Iterator
from os.path import basename, dirname, join, normpath

from . import space

_CHUNK = 1 << 20
_MOST_LINKS = 40


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _is_folder(place: str) -> bool:
    return stat.S_ISDIR(posix.lstat(place).st_mode)


def _link_text(place: str) -> str | None:
    try:
        return posix.readlink(place)
    except OSError:
        return None


def _remove_tree(place: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if not _is_folder(place):
            posix.unlink(place)
            return
        for name in posix.listdir(place):
            _remove_tree(join(place, name))
        posix.rmdir(place)


class Layers:
    """Uses `posix` throughout, since the functions of `os` are the ones being redirected."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders
        # Each folder's spelling without links, so that a data set's files cost few look-ups.
        self._resolved: dict[str, str] = {}

    def logical(self, place: str) -> str:
        """The path that the script means by a place inside a layer."""
        for folder in self.folders:
            if place.startswith(folder + "/"):
                return place[len(folder) :]
        return place

    def resolve(self, path: str, follow: bool) -> str:
        """Spells a path without links, so that no write can follow one out of the top layer."""
        folder, name = os.path.split(path)
        if folder not in self._resolved:
            self._resolved[folder] = self._walk("/", folder, follow=True)
        return self._walk(self._resolved[folder], name, follow)

    def _walk(self, done: str, path: str, follow: bool) -> str:
        rest, links = path.split("/"), 0
        while rest:
            step = normpath(join(done, rest.pop(0)))
            text = None
            if rest or follow:
                with contextlib.suppress(FileNotFoundError):
                    text = _link_text(self.find(step))
            if text is None:
                done = step
                continue
            links += 1
            if links > _MOST_LINKS:
                raise _error(errno.ELOOP, path)
            done, rest = "/" if text.startswith("/") else done, text.split("/") + rest
        return done

    def find(self, path: str) -> str:
        """Where the entry is, or would be on the real disk. Raises if it was deleted."""
        for folder in self.folders:
            place = folder + path
            try:
                if stat.S_ISLNK(posix.lstat(place).st_mode) and _link_text(place) == basename(path):
                    break
                return place
            except OSError as error:
                if error.errno == errno.ELOOP:
                    break
        else:
            return path
        raise _error(errno.ENOENT, path)

    def read(self, path: str) -> str:
        """The place to read from. A real folder stands for itself."""
        place = self.find(path)
        with contextlib.suppress(OSError):
            if place != path and _is_folder(place) and _is_folder(path):
                return path
        return place

    def exists(self, path: str) -> bool:
        try:
            posix.lstat(self.find(path))
        except OSError:
            return False
        return True

    def entries(self, path: str) -> dict[str, os.DirEntry[str]]:
        """The folder's entries in all layers."""
        posix.scandir(self.find(path)).close()
        found: dict[str, os.DirEntry[str]] = {}
        for folder in ["", *reversed(self.folders)]:
            try:
                listing = list(posix.scandir(folder + path))
            except OSError:
                continue
            for entry in listing:
                found[entry.name] = entry
                if folder and entry.is_symlink() and _link_text(entry.path) == entry.name:
                    del found[entry.name]
        return found

    def write(self, path: str, keep: bool) -> str:
        """The place in the top layer for a path, holding its present content if `keep`."""
        place = self.folders[0] + path
        self._resolved.clear()
        if not stat.S_ISDIR(posix.stat(self.find(dirname(path))).st_mode):
            raise _error(errno.ENOTDIR, path)
        self._mirror(dirname(path))
        if not self.exists(path):
            _remove_tree(place)
        elif self.find(path) != place:
            with self._locked():
                # Another worker may have made the copy meanwhile.
                if (source := self.find(path)) != place:
                    self._copy(source, path, keep)
        return place

    def make_folder(self, path: str, mode: int) -> None:
        if self.exists(path):
            raise _error(errno.EEXIST, path)
        posix.mkdir(self.write(path, keep=False), mode)
        # A folder of this name may have been deleted, and what it held must stay so.
        for name in self.entries(path):
            self._hide(join(path, name))

    def remove(self, path: str, folder: bool) -> None:
        if _is_folder(self.find(path)) != folder:
            raise _error(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.entries(path):
            raise _error(errno.ENOTEMPTY, path)
        self._hide(path)

    def rename(self, old: str, new: str) -> None:
        folder = _is_folder(self.find(old))
        if old == new:
            return
        if new.startswith(old + "/"):
            raise _error(errno.EINVAL, old)
        if self.exists(new):
            self.remove(new, folder)
        if folder:
            self.make_folder(new, 0o777)
            for name in self.entries(old):
                self.rename(join(old, name), join(new, name))
        else:
            posix.rename(self.write(old, keep=True), self.write(new, keep=False))
        self._hide(old)

    def _hide(self, path: str) -> None:
        place = self.folders[0] + path
        self._resolved.clear()
        self._mirror(dirname(path))
        _remove_tree(place)
        if self.exists(path):
            posix.symlink(basename(path), place)

    def _mirror(self, folder: str) -> None:
        place = self.folders[0]
        for name in folder.split("/"):
            place = join(place, name)
            with contextlib.suppress(FileExistsError):
                posix.mkdir(place)
            # Another process has made this a link since it was resolved.
            if not _is_folder(place):
                raise _error(errno.ENOTDIR, folder)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = posix.open(self.folders[0], os.O_RDONLY)
        try:
            # Some network file systems have no locks.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            # A process that was forked meanwhile would otherwise go on holding the lock.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            posix.close(descriptor)

    def _copy(self, source: str, path: str, keep: bool) -> None:
        about, place = posix.lstat(source), self.folders[0] + path
        if stat.S_ISDIR(about.st_mode):
            posix.mkdir(place)
        elif stat.S_ISLNK(about.st_mode):
            posix.symlink(posix.readlink(source), place)
        else:
            # The copy has another name at first, so that no other process reads half a file.
            partial = join(self.folders[0], f".partial-{posix.getpid()}")
            with FileIO(partial, "w") as raw, BufferedWriter(raw) as copy:
                if keep:
                    space.before_copy(path, about.st_size)
                    with FileIO(source) as original:
                        while chunk := original.read(_CHUNK):
                            copy.write(chunk)
            posix.chmod(partial, stat.S_IMODE(about.st_mode))
            posix.rename(partial, place)
