"""What the line probe reports. `src/protocol/profile.rs` explains it."""

from __future__ import annotations

from dataclasses import dataclass

from .message import Message


@dataclass
class SourceLine:
    file: str
    cell: int | None
    line: int
    text: str


@dataclass(frozen=True)
class Component:
    kind: str
    name: str
    package: str | None


@dataclass
class StackTime:
    lines: list[int]
    activity: str
    component: Component | None
    worker: int
    seconds: float
    native_s: float
    steps: int


@dataclass
class Fault:
    kind: str
    stacks: list[int]
    loop_line: int | None
    backward_share: float


@dataclass
class Interval:
    stack: int
    start_us: int
    length_us: int


class Profile(Message):
    steps: int
    lines: list[SourceLine]
    stacks: list[StackTime]
    faults: list[Fault]
    trace: list[Interval]
