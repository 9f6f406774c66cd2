"""The messages of `autotune run`. `src/protocol/real_run.rs` explains their fields."""

from __future__ import annotations

from dataclasses import dataclass

from .data_check import WorkerChange
from .message import Config, Message
from .trial import DeviceInfo


class Settings(Message):
    tag = None

    config: Config
    loader_key: str | None
    socket: str
    workers: WorkerChange
    data_is_checked: bool
    validation_config: Config
    validation_keys: list[str]
    float32_layers: list[list[str]]
    own_image_size: int | None


@dataclass
class Span:
    """Each step counts as one sample."""

    samples: int = 0
    train_s: float = 0.0
    wait_s: float = 0.0
    paused_s: float = 0.0
    one_off_s: float = 0.0
    epochs: int = 0


class Entry(Message):
    tag = None

    pid: int
    device: DeviceInfo
    span: Span
