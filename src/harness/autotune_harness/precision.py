"""The `precision` knob: autocast around the model, in place of any that the script has."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import nn

from . import cuda, nested
from .patching import Call, precede
from .settings import Readback

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# Layers that autocast runs in the lower precision.
_WITNESSES = (nn.Linear, nn.modules.conv._ConvNd, nn.MultiheadAttention)
_CUDNN_LAYERS = (nn.modules.conv._ConvNd, nn.RNNBase)


class Precision:
    def __init__(self, wanted: str | None) -> None:
        self._wanted = wanted
        self._dtype = _DTYPES.get(wanted or "")
        self._weights = torch.float32
        self._autocast: torch.dtype | None = None
        self._outputs: set[torch.dtype] = set()
        self._uses_cudnn = False
        precede(torch.autocast, "__enter__", self._overrule)

    @property
    def needs_scaling(self) -> bool:
        return self._wanted == "fp16" and self._weights == torch.float32

    def adopt(self, module: nn.Module, weight: torch.Tensor, eager: bool) -> Call | None:
        """Prepares for the module's first call, and returns what to do after it."""
        self._weights = weight.dtype
        if weight.is_cuda and self._wanted in ("fp32", "tf32"):
            torch.set_float32_matmul_precision("high" if self._wanted == "tf32" else "highest")
        # `fp32` leaves cuDNN as the script has it, which by default is with TF32.
        if weight.is_cuda and self._wanted == "tf32":
            torch.backends.cudnn.allow_tf32 = True
        self._uses_cudnn |= weight.is_cuda and any(
            isinstance(each, _CUDNN_LAYERS) for each in module.modules()
        )
        if _autocasting(weight.device.type):
            self._autocast = torch.get_autocast_dtype(weight.device.type)
        # A hook would become part of a compiled graph.
        layers = [each for each in module.modules() if eager and isinstance(each, _WITNESSES)]
        hooks = [layer.register_forward_hook(self._witness) for layer in layers]
        return (lambda: [hook.remove() for hook in hooks]) if hooks else None

    def around(self, call: Call, device_type: str) -> Call:
        if self._dtype is None or self._weights != torch.float32:
            return call

        def autocast(*args: Any, **kwargs: Any) -> Any:
            if _autocasting(device_type):
                return call(*args, **kwargs)
            # One region for each call: a longer one would keep casts of stale weights.
            with torch.autocast(device_type, self._dtype):
                output = call(*args, **kwargs)
            return nested.convert(output, self._widen)

        return autocast

    def read_back(self, device: torch.device, into: Readback) -> None:
        if self._weights != torch.float32:
            reason = f"the model's weights are {self._weights}"
            into.note("precision", _NAMES.get(self._weights, "fp32"), reason)
            return
        dtypes = self._outputs or {self._autocast}
        name = next((name for dtype, name in _NAMES.items() if dtype in dtypes), "fp32")
        has_tf32, backends = cuda.has_tf32(device), torch.backends
        in_tf32 = name == "fp32" and has_tf32 and _allows_tf32(backends.cuda.matmul)
        into.note("precision", "tf32" if in_tf32 else name)
        if self._uses_cudnn:
            into.cudnn_tf32 = has_tf32 and _allows_tf32(backends.cudnn)

    def _overrule(self, region: Any) -> None:
        """A region that the script disabled stays so: it guards a delicate computation."""
        if not region._enabled or torch.compiler.is_compiling():
            return
        if self._dtype is not None:
            region.fast_dtype = self._dtype
        elif self._wanted is not None and self._weights == torch.float32:
            region._enabled = False
            return
        if torch.is_grad_enabled():
            self._autocast = region.fast_dtype

    def _witness(self, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        self._outputs.update(each.dtype for each in nested.tensors(output)[:1])

    def _widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype == self._dtype else tensor


def _autocasting(device_type: str) -> bool:
    return bool(
        torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    )


def _allows_tf32(backend: Any) -> bool:
    # Which of the two settings can be read depends on which one the script has written.
    with contextlib.suppress(RuntimeError):
        return bool(backend.allow_tf32)
    return bool(getattr(backend, "conv", backend).fp32_precision == "tf32")
