"""What differs between the kinds of device that a model can be on."""

from __future__ import annotations

import os
import shutil
import sys
from importlib.util import find_spec

import torch

from ..protocol.trial import DeviceInfo

# The oldest compute capabilities with TF32, and for which Triton generates code.
_TF32_CAPABILITY, _TRITON_CAPABILITY = 8, 7


class Device:
    """A GPU such as Apple's, which works behind the host and whose events are not used."""

    # A step is known to have ended only after `synchronize`.
    must_be_waited_for = True
    # The device's own clock times the steps; see `timeline.py`.
    has_events = False
    # Python's clock is right about when the device's work is done.
    is_synchronous = False
    pins_memory = False
    has_cudnn = False

    def __init__(self, place: torch.device) -> None:
        self.place = place

    @property
    def has_tf32(self) -> bool:
        return False

    @property
    def is_autocasting(self) -> bool:
        kind = self.place.type
        return bool(torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind))

    def synchronize(self) -> None:
        getattr(torch, self.place.type).synchronize()

    def compile_obstacle(self) -> str | None:
        """Why `torch.compile` cannot generate code for this device."""
        return None

    def describe(self) -> DeviceInfo:
        return DeviceInfo(self.place.type, torch_version=str(torch.__version__))

    def describe_with_reason(self) -> DeviceInfo:
        """Like `describe`, but a CPU also says why no GPU is used. That may start the driver."""
        return self.describe()


class Cpu(Device):
    must_be_waited_for = False
    is_synchronous = True

    def compile_obstacle(self) -> str | None:
        compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
        if shutil.which(compiler) is None:
            return f"torch.compile needs a C++ compiler, and `{compiler}` was not found"
        return None

    def describe_with_reason(self) -> DeviceInfo:
        info = self.describe()
        if torch.cuda.is_available():
            reason = "model-on-cpu", "the script keeps its model on the CPU"
        elif torch.version.cuda:
            reason = "no-cuda-device", "PyTorch finds no CUDA device"
        else:
            reason = "no-cuda-build", "this PyTorch has no CUDA"
        info.cpu_reason_code, info.cpu_reason = reason
        return info


class Cuda(Device):
    must_be_waited_for = False
    has_events = pins_memory = has_cudnn = True

    @property
    def has_tf32(self) -> bool:
        return self._capability() >= _TF32_CAPABILITY

    def compile_obstacle(self) -> str | None:
        if find_spec("triton") is None:
            return "torch.compile needs Triton, which is not installed"
        if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
            return "Triton, which torch.compile needs, finds no C compiler"
        if self._capability() < _TRITON_CAPABILITY:
            return "this card is too old for Triton, which torch.compile needs"
        return None

    def describe(self) -> DeviceInfo:
        card, info = torch.cuda.get_device_properties(self.place), super().describe()
        info.id, info.name, info.memory_bytes = str(self.place), card.name, card.total_memory
        info.uuid = str(card.uuid) if hasattr(card, "uuid") else None
        info.capability = self._capability()
        return info

    def _capability(self) -> int:
        return int(torch.cuda.get_device_capability(self.place)[0])


def device_at(place: torch.device) -> Device:
    return {"cpu": Cpu, "cuda": Cuda}.get(place.type, Device)(place)
