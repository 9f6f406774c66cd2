"""Knows the script's optimizers, and sets the `fused_optimizer` knob on them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils._foreach_utils import _get_fused_kernels_supported_devices

from . import sites
from .patching import Call, wrap
from .settings import Readback


class Optimizers:
    def __init__(self, on_new: Callable[[], None]) -> None:
        self._sites: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        self._on_new = on_new
        wrap(Optimizer, "__init__", self._construct)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._sites))

    def __len__(self) -> int:
        return len(self._sites)

    def weights(self) -> list[torch.Tensor]:
        return [weight for optimizer in self for weight in _weights(optimizer)]

    def fuse(self, fused: bool | None) -> None:
        """Changes the live optimizers, whose state may already have been loaded."""
        for optimizer in self:
            if fused is None or fused == _is_fused(optimizer) or _obstacle(optimizer):
                continue
            for group in (optimizer.defaults, *optimizer.param_groups):
                group.update(fused=fused or None, foreach=None)
            optimizer._step_supports_amp_scaling = fused
            # The fused kernel reads the step count on the weights' device.
            for weight, state in optimizer.state.items():
                if torch.is_tensor(state.get("step")) and not optimizer.defaults.get("capturable"):
                    state["step"] = state["step"].to(weight.device if fused else "cpu")

    def read_back(self, into: Readback) -> None:
        reasons = [_obstacle(optimizer) for optimizer in self] or ["no torch optimizer is in use"]
        fused = any(_is_fused(optimizer) for optimizer in self)
        into.note("fused_optimizer", fused, reasons[0] if all(reasons) else None)
        into.site("optimizer", next(iter(self._sites.values()), None))

    def _construct(self, original: Call, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._sites[optimizer] = sites.line(Optimizer)
        self._on_new()


def _weights(optimizer: Any) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _is_fused(optimizer: Any) -> bool:
    return any(group.get("fused") for group in optimizer.param_groups)


def _obstacle(optimizer: Any) -> str | None:
    name = type(optimizer).__name__
    if "fused" not in optimizer.defaults or optimizer.defaults.get("differentiable"):
        return f"{name} has no fused version"
    devices = _get_fused_kernels_supported_devices()
    if isinstance(optimizer, torch.optim.Adagrad):
        # It has no kernel for other devices, and had none for CUDA in older versions of torch.
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        devices = [
            each for each in ("cpu", "cuda") if has_kernel("aten::_fused_adagrad_", each.upper())
        ]
    for weight in _weights(optimizer):
        if weight.device.type not in devices or not weight.is_floating_point():
            return f"fused {name} does not take {weight.dtype} weights on {weight.device.type}"
        if weight.grad is not None and weight.grad.is_sparse:
            return f"fused {name} does not take sparse gradients"
    return None
