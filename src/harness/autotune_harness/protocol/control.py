"""The messages of the fork server. `src/protocol/control.rs` explains their fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .message import Message

# The exit code of a forked trial that could not mount its overlays.
MOUNT_FAILED_EXIT_CODE = 119


@dataclass
class Release(Message):
    tag = "release"


@dataclass
class RunTrial(Message):
    tag = "trial"
    socket: str
    fork: dict[str, Any] | None


@dataclass
class Parked(Message):
    tag = "parked"
    pid: int
    obstacle: str | None


@dataclass
class Forked(Message):
    tag = "forked"
    pid: int


@dataclass
class NoCuda(Message):
    tag = "no_cuda"
    python: str
    visible: str | None


@dataclass
class Started(Message):
    tag = "started"
    began_at: float


@dataclass
class Workers(Message):
    tag = "workers"
    pids: list[int]


@dataclass
class Exited(Message):
    tag = "exited"
    code: int
