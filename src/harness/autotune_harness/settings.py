"""The knob values that were asked for, and the ones that took effect."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]


@dataclass
class Readback:
    """What the live objects say."""

    effective: Config = field(default_factory=dict)
    # The knobs that cannot act, each with the reason.
    inert: dict[str, str] = field(default_factory=dict)
    sites: dict[str, str] = field(default_factory=dict)
    # Whether cuDNN computes the model's fp32 convolutions and RNNs in TF32, if it has any on CUDA.
    cudnn_tf32: bool | None = None

    def note(self, knob: str, value: Any, inert: str | None = None) -> None:
        self.effective[knob] = value
        if inert is not None:
            self.inert[knob] = inert

    def site(self, name: str, line: str | None) -> None:
        if line is not None:
            self.sites[name] = line
