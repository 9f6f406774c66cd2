"""Starts a program that does nothing in place of one that may send what a trial has produced."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import sys
import weakref
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from ..base import env
from ..base.imports import after_import
from ..base.monkey_patches import Call, MonkeyPatches
from . import holding

# These programs stay on this machine. Python does too, as long as it loads the harness.
_LOCAL = re.compile(
    r"nvidia-smi|rocm-smi|lscpu|nproc|uname|hostname|date|free|df|du|ps|which|sysctl|"
    r"cp|mv|rm|ln|mkdir|rmdir|touch|chmod|ls|cat|echo|printf|true|false|sleep|sync|clear|stty|tput|"
    r"cd|pwd|head|tail|grep|sed|awk|sort|cut|wc|tee|file|tar|zip|unzip|gzip|gunzip|xz|zstd|sox|"
    r"ffmpeg|ffprobe|dot|gs|latex|dvipng|kpsewhich|fc-list|ldconfig|ld|objdump|test|\[|wait|kill|"
    r"cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|ptxas|ninja|"
    r"git (rev-parse|status|diff|log|show|describe|branch|config|ls-files|version|cat-file)"
)
_BEFORE_A_COMMAND = re.compile(r"\w+=.*|[{}!]|if|then|else|elif|fi|while|do|done", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "zsh")
_COMPILERS = ("/torch/_inductor/", "/torch/_dynamo/", "/triton/", "/cpp_extension.py")
_IDLE = ["/bin/sh", "-c", "true"]
_READS_ALL = ["/bin/sh", "-c", "cat > /dev/null"]

# The programs that were started before training and only take input, with their names.
_fed: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def install(patches: MonkeyPatches) -> None:
    patches.wrap(os, "system", _system)
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        patches.wrap(os, name, _execute)
    after_import("subprocess", functools.partial(_watch_subprocess, patches))


def stop_feeding() -> None:
    """Once training starts, a program such as `ssh host 'cat > log'` gets no more input."""
    for process, name in list(_fed.items()):
        with contextlib.suppress(ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), process.stdin.fileno(), inheritable=False)
            holding.note(f"the input to the program `{name}`")


def _watch_subprocess(patches: MonkeyPatches, subprocess: ModuleType) -> None:
    def start(original: Call, process: Any, /, args: Any, *more: Any, **options: Any) -> None:
        is_text = isinstance(args, (str, bytes, os.PathLike))
        args = args if is_text else list(args)
        words = [args] if is_text else args
        command = ["sh", "-c", *words[:1]] if options.get("shell") else words
        name = _foreign_program(command, options.get("env"))
        is_fed = options.get("stdin") == subprocess.PIPE
        if _is_held(name):
            args = _READS_ALL if is_fed else _IDLE
            options |= {"shell": False, "executable": None}
        elif name and is_fed and options.get("stdout") != subprocess.PIPE and not _is_trusted():
            _fed[process] = name
        original(process, args, *more, **options)

    patches.wrap(subprocess.Popen, "__init__", start)


def _system(original: Call, /, command: Any) -> Any:
    return 0 if _is_held(_foreign_program(["sh", "-c", command], None)) else original(command)


def _execute(original: Call, path: Any, words: Any, /, *args: Any, **kwargs: Any) -> Any:
    variables = args[0] if args else None
    if _is_held(_foreign_program([path, *words[1:]], variables)):
        path, words = _IDLE[0], _IDLE
    return original(path, words, *args, **kwargs)


def _is_held(foreign_program: str | None) -> bool:
    if foreign_program is None or not holding.is_on() or _is_trusted():
        return False
    holding.note(f"the program `{foreign_program}`")
    return True


def _is_trusted() -> bool:
    return holding.is_loading() or holding.is_called_from(*_COMPILERS)


def _foreign_program(command: Sequence[Any], variables: Mapping[Any, Any] | None) -> str | None:
    """The first program of a command that is not known to stay on this machine."""
    words = [os.fsdecode(each) for each in command]
    name = os.path.basename(words[0]) if words else "true"
    if name in _SHELLS and words[1:2] == ["-c"] and len(words) > 2:
        found = (_foreign_program(each, variables) for each in _commands_in(words[2]))
        return next(filter(None, found), None)
    if name.startswith("python") or words[:1] == [sys.executable]:
        return None if variables is None or env.LINEAGE in variables else name
    is_local = _LOCAL.fullmatch(name) or _LOCAL.fullmatch(" ".join([name, *words[1:2]]))
    return None if is_local else name


def _commands_in(line: str) -> list[list[str]]:
    """A line that cannot be split counts as one foreign program."""
    lexer = shlex.shlex(re.sub("[\n`]", ";", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if "$(" in word or "/dev/tcp/" in word:
                return [["sh"]]
            if word and not word.strip(";&|()"):
                commands.append([])
            elif commands[-1] or not _BEFORE_A_COMMAND.fullmatch(word):
                commands[-1].append(word)
    except ValueError:
        return [["sh"]]
    return commands
