"""The messages of a trial. `src/protocol/trial.rs` explains their fields."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .layout import Stack
from .message import Config, Message

VERSION = 1
# For this many steps, trials with one seed and batch size see the same samples.
COMPARED_STEPS = 16
# A knob whose name starts with this is for the validation loader.
VALIDATION_PREFIX = "validation."
# The values of `Start.extent` other than the whole script.
FIRST_UPDATE, BLOCK = "first-update", "block"


class Start(Message):
    config: Config
    probe: str | None
    seed: int
    shuffle_seed: int
    inspect: bool
    native: dict[str, Any] | None
    check_data: bool
    cache: str | None
    cache_hits: float | None
    batch_size: int | None
    shortcuts: list[str]
    loader_key: str | None
    extent: str
    schedule_is_known: bool
    proof: dict[str, Any] | None
    quality: dict[str, Any] | None
    check_rounding: Config
    float32_layers: list[list[str]]
    image_sizes: list[int]
    own_image_size: int | None


class Sync(Message):
    step: int
    stride: int


class Inspect(Message):
    reads: bool
    waits_for_data: bool


class CheckData(Message):
    from_step: int


class Stop(Message):
    """Asks a block after which backward pass it can stop."""


class StopAt(Message):
    backward_pass: int


class Hello(Message):
    protocol: int
    pid: int


@dataclass
class DeviceInfo:
    id: str
    name: str | None = None
    uuid: str | None = None
    memory_bytes: int | None = None
    cpu_reason: str | None = None
    cpu_reason_code: str | None = None
    torch_version: str | None = None
    capability: int | None = None


@dataclass
class LoaderShape:
    wave: int
    accumulation: int
    queue: int
    batches_per_epoch: int | None
    samples_per_epoch: int | None
    batch_bytes: int | None
    streams: bool
    sample_size: float | None


@dataclass
class Collecting:
    site: str | None
    first_s: float


@dataclass
class SizeOption:
    name: str
    length: int


class Ready(Message):
    """What took effect, read back from the live objects."""

    device: DeviceInfo
    effective: Config = field(default_factory=dict)
    inert: dict[str, str] = field(default_factory=dict)
    loader: LoaderShape | None = None
    compile_s: float | None = None
    sites: dict[str, str] = field(default_factory=dict)
    loader_key: str | None = None
    cadence: dict[str, Any] | None = None
    other_ranks: int = 0
    timed_by_device: bool = False
    cudnn_tf32: bool | None = None
    counts_samples: bool = False
    collecting: Collecting | None = None
    float32_layers: list[str] = field(default_factory=list)
    size_options: list[SizeOption] = field(default_factory=list)
    learning_rate: float | None = None


@dataclass
class Step:
    samples: int
    queued: int | None
    epoch_start: bool
    duration_s: float = 0.0
    wait_s: float = 0.0
    paused_s: float = 0.0
    synced: bool = False
    one_off: bool = False
    lead_lost_s: float = 0.0
    size: int = 0


class Steps(Message):
    steps: list[Step]


class Losses(Message):
    values: list[float]


class GpuMemory(Message):
    peak_bytes: int
    allocated_bytes: int


class Phases(Message):
    copy_s: float = 0.0
    forward_s: float = 0.0
    backward_s: float = 0.0
    sync_s: float = 0.0
    optimizer_s: float = 0.0
    other_s: float = 0.0


@dataclass
class Cut:
    end: int
    timed: int
    left: int | None
    wave: int


@dataclass
class Schedule:
    steps: int
    whole_epochs: int
    epoch_steps: int | None
    rounds: int
    complete: bool
    between_epochs_s: float
    on_training_loader: bool
    loader_keys: list[str]
    loader_stacks: list[Stack]
    cuts: list[Cut]


class Finished(Message):
    schedule: Schedule
    hurried_steps_s: list[list[float | None]]


class TookShortcut(Message):
    kind: str


class Rounding(Message):
    knob: str
    harm: str | None
    float32_layers: list[list[str]]
    took_s: float


class LoopFound(Message):
    saved_bytes: int


class LoopEnded(Message):
    """The block has run the script's whole loop."""


class Stopping(Message):
    backward_pass: int


class Stopped(Message):
    """The block has stopped."""


class Finding(Message):
    code: str
    message: str


class Failed(Message):
    kind: str
    message: str
