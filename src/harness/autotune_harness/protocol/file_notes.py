"""What a process of the script notes. `src/protocol/file_notes.rs` explains the messages."""

from __future__ import annotations

import contextlib
import os
import posix
from dataclasses import dataclass

from ..base import env
from .message import Message, encode

# Read once, since the script may clear its environment.
LOG = os.environ.get(env.FILE_NOTES, "")


@dataclass
class Source(Message):
    tag = "source"
    path: str
    modified_ns: int


@dataclass
class NotASource(Message):
    tag = "not_a_source"
    path: str


@dataclass
class OpenedForWriting(Message):
    tag = "opened_for_writing"
    path: str
    size_bytes: int
    copied: bool


@dataclass
class TooLarge(Message):
    tag = "too_large"
    path: str
    size_bytes: int


@dataclass
class HeldBack(Message):
    tag = "held_back"
    line: str | None
    what: str


def note(message: Message) -> None:
    """Appends to a file, which unlike a socket needs no set-up in launchers, ranks and workers."""
    # `autotune` notices a full disk by itself.
    with contextlib.suppress(OSError):
        descriptor = posix.open(LOG, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, encode(message))
        finally:
            os.close(descriptor)
