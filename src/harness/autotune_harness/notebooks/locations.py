"""Makes Python show a notebook's source, and name the cell in tracebacks and warnings."""

from __future__ import annotations

import linecache
import re
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any

from ..base import callsites, log
from ..base.monkey_patches import Call, MonkeyPatches
from ..base.notebook import Notebook
from ..pytorch import errors


def install(book: Notebook, patches: MonkeyPatches) -> None:
    lines = [f"{line}\n" for line in book.text.split("\n")[:-1]]
    path = re.escape(book.path)
    in_traceback, in_warning = re.compile(f'({path}",) line (\\d+)'), re.compile(f"({path}):(\\d+)")

    def read_source(original: Call, /, file: str, *args: Any, **kwargs: Any) -> Any:
        if file != book.path:
            return original(file, *args, **kwargs)
        # With no time of change, the entry is never compared with the file.
        linecache.cache[file] = (len(book.text), None, lines, file)
        return lines

    def by_cell(place: re.Pattern[str], text: str) -> str:
        return place.sub(lambda found: f"{found[1]} {book.describe(int(found[2]))}", text)

    def format_lines(original: Call, /, *args: Any, **kwargs: Any) -> list[str]:
        return [by_cell(in_traceback, text) for text in original(*args, **kwargs)]

    def format_warning(original: Call, /, *args: Any, **kwargs: Any) -> str:
        return by_cell(in_warning, original(*args, **kwargs))

    patches.wrap(linecache, "updatecache", read_source)
    patches.wrap(traceback.StackSummary, "format", format_lines)
    patches.wrap(traceback.TracebackException, "format_exception_only", format_lines)
    patches.wrap(warnings, "formatwarning", format_warning)
    # Python's own hooks would read the file, and show lines of its JSON.
    patches.set(sys, "excepthook", _show_error)
    patches.set(sys, "__excepthook__", _show_error)
    patches.set(threading, "excepthook", _show_thread_error)


def _show_error(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
    """Ends with one line that names the cell and the cause, which `autotune` quotes."""
    while at is not None and callsites.is_library(at.tb_frame.f_code.co_filename):
        at = at.tb_next
    traceback.print_exception(kind, error, at)
    if isinstance(error, ModuleNotFoundError):
        log.say(
            f"a notebook's own installs are skipped. Install the package for {sys.executable}, "
            "or name another Python with --python"
        )
    print(errors.cause_with_cell(error), file=sys.stderr)


def _show_thread_error(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        print(f"Exception in thread {getattr(failure.thread, 'name', '')}:", file=sys.stderr)
        traceback.print_exception(failure.exc_type, failure.exc_value, failure.exc_traceback)
