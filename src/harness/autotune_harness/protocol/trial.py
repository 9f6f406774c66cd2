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


@dataclass
class Start(Message):
    tag = "start"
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
    check_rounding: Config
    float32_layers: list[list[str]]


@dataclass
class Sync(Message):
    tag = "sync"
    step: int
    stride: int


@dataclass
class Inspect(Message):
    tag = "inspect"
    reads: bool
    waits_for_data: bool


@dataclass
class CheckData(Message):
    tag = "check_data"
    from_step: int


@dataclass
class Stop(Message):
    tag = "stop"


@dataclass
class StopAt(Message):
    tag = "stop_at"
    backward_pass: int


@dataclass
class Hello(Message):
    tag = "hello"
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
class Ready(Message):
    """What took effect, read back from the live objects."""

    tag = "ready"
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


@dataclass
class Step:
    duration_s: float
    wait_s: float
    paused_s: float
    samples: int
    queued: int | None
    epoch_start: bool
    synced: bool = False
    one_off: bool = False
    lead_lost_s: float = 0.0
    size: int = 0


@dataclass
class Steps(Message):
    tag = "steps"
    steps: list[Step]


@dataclass
class Losses(Message):
    tag = "losses"
    values: list[float]


@dataclass
class GpuMemory(Message):
    tag = "gpu_memory"
    peak_bytes: int
    allocated_bytes: int


@dataclass
class Phases(Message):
    tag = "phases"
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


@dataclass
class Finished(Message):
    tag = "finished"
    schedule: Schedule
    hurried_steps_s: list[list[float | None]]


@dataclass
class TookShortcut(Message):
    tag = "took_shortcut"
    kind: str


@dataclass
class Rounding(Message):
    tag = "rounding"
    knob: str
    harm: str | None
    float32_layers: list[list[str]]
    took_s: float


@dataclass
class LoopFound(Message):
    tag = "loop_found"
    saved_bytes: int


@dataclass
class LoopEnded(Message):
    tag = "loop_ended"


@dataclass
class Stopping(Message):
    tag = "stopping"
    backward_pass: int


@dataclass
class Stopped(Message):
    tag = "stopped"


@dataclass
class Finding(Message):
    tag = "finding"
    code: str
    message: str


@dataclass
class Failed(Message):
    tag = "failed"
    kind: str
    message: str
