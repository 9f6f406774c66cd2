"""Knows whether this process holds back what it sends, and notes each line that it has held."""

from __future__ import annotations

import contextlib
import functools
import os
import posix
import re
import sys
import threading
import traceback

from ..base import callsites, env
from ..base.monkey_patches import MonkeyPatches
from ..protocol import file_notes

IS_ALLOWED = env.ALLOW_NETWORK in os.environ
# The files of torch's loader, and of the checks that read samples as it does.
_LOADING = re.compile(r"/torch/utils/data/|/autotune_harness/(datasets/|findings/loader_profile)")
# This attribute marks a thread that a loader has started.
_LOADS = "_autotune_loads"
_LAUNCH_MARK = os.environ.get(env.LAUNCH_MARK, "")
_OF_A_CONNECTION = re.compile("connect|socket|server|descriptor|pipe", re.IGNORECASE)


class _State:
    # Once the script has built an optimizer, it has a model that it could publish.
    has_optimizer = False
    is_training = False
    # Something was held back since the latest backward pass.
    has_held = False
    has_closed_connection = False


state = _State()
# This process and those that it descends from. A helper holds back once any of them trains.
_lineage = [*os.environ.get(env.LINEAGE, "").split(), str(os.getpid())]
_noted: set[tuple[str | None, str]] = set()


def install(patches: MonkeyPatches) -> None:
    def join_lineage() -> None:
        _lineage.append(str(os.getpid()))
        os.environ[env.LINEAGE] = " ".join(_lineage)

    def pass_on_loading(thread: threading.Thread) -> None:
        vars(thread)[_LOADS] = is_loading()

    os.environ[env.LINEAGE] = " ".join(_lineage)
    patches.after_fork(join_lineage)
    patches.call_before(threading.Thread, "start", pass_on_loading)


def begin(patches: MonkeyPatches) -> None:
    """Holds back what this process sends, until `patches` is undone."""
    if not state.is_training:
        patches.set(state, "is_training", True)
        # A process that leads its group is a fork or the command itself.
        has_launcher = os.getpid() != os.getpgid(0)
        for mark in (_mark(_lineage[-1]), *([_LAUNCH_MARK] if has_launcher else [])):
            with contextlib.suppress(OSError):
                os.close(posix.open(mark, os.O_WRONLY | os.O_CREAT))
                patches.on_undo("a mark of training", functools.partial(_remove, mark))


def is_on() -> bool:
    if state.is_training:
        return True
    marks = (_LAUNCH_MARK, *map(_mark, _lineage[:-1]))
    return any(posix.access(mark, os.F_OK) for mark in marks)


def is_loading() -> bool:
    """Whether this code reads a data set, in any process or thread."""
    worker = sys.modules.get("torch.utils.data._utils.worker")
    if getattr(worker, "_worker_info", None) or vars(threading.current_thread()).get(_LOADS):
        return True
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(each.co_name == "__getitem__" or _LOADING.search(each.co_filename) for each in codes)


def is_called_from(*folders: str) -> bool:
    files = (frame.f_code.co_filename for frame in callsites.frames())
    return any(folder in file for file in files for folder in folders)


def own_lines() -> list[str]:
    """The user's lines in the call stack, innermost first."""
    return [callsites.place(file, line) for file, line, _ in callsites.own(callsites.positions())]


def note(what: str) -> None:
    """Notes what was held back, with two of the user's lines: the first may be a mere helper."""
    state.has_held = True
    _note(" from ".join(own_lines()[:2]) or None, what)


def note_closed_connection() -> None:
    state.has_closed_connection = True
    _note(None, "whatever a compiled library sends over a connection that was open")


def may_have_caused(error: BaseException) -> bool:
    """A script may need more of an answer than the stand-in gives."""
    frames = traceback.extract_tb(error.__traceback__)
    if not isinstance(error, Exception) or not frames or "/torch/" in frames[-1].filename:
        return False
    is_of_connection = _OF_A_CONNECTION.search(f"{type(error).__name__} {error}") is not None
    return state.has_held or (state.has_closed_connection and is_of_connection)


def _note(line: str | None, what: str) -> None:
    if (line, what) not in _noted:
        _noted.add((line, what))
        file_notes.note(file_notes.HeldBack(line, what))


def _remove(mark: str) -> None:
    # Another rank may have been first.
    with contextlib.suppress(FileNotFoundError):
        posix.unlink(mark)


def _mark(pid: str) -> str:
    """A file that exists while that process trains. Outside of a sweep it cannot be made."""
    return os.path.join(os.path.dirname(file_notes.LOG or os.devnull + "/"), f"training-{pid}")
