"""Runs a model in half precision, and gives float32 to all the code that uses its results."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from .nested_tensors import convert_tensors

# The models are keyed by `id`, since a model may define its own equality.
_autocast_models: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()


def autocast_model(model: nn.Module, device_type: str, dtype: torch.dtype) -> None:
    """From now on, each `model(...)` runs under autocast. A second call for a model does nothing.

    The wrapper goes where `Module.compile` puts its result. So the model keeps its class and its
    `state_dict`, and a saved or copied model is the plain one."""
    if isinstance(model, DistributedDataParallel):
        model = model.module
    if id(model) not in _autocast_models:
        _autocast_models[id(model)] = model
        vars(model)["_compiled_call_impl"] = _AutocastCall(model, device_type, dtype)
        pass_type_to_threads(model, dtype)


def pass_type_to_threads(model: nn.Module, dtype: torch.dtype) -> RemovableHandle | None:
    """`DataParallel` tells its threads only whether autocast is on, so they would use float16."""
    if not isinstance(model, nn.DataParallel) or dtype == torch.float16:
        return None
    return model.module.register_forward_pre_hook(_autocast_to_bfloat16)


def _autocast_to_bfloat16(*_: Any) -> None:
    torch.set_autocast_dtype("cuda", torch.bfloat16)


def call_with_autocast(
    device_type: str, dtype: torch.dtype, call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    # An autocast region of the script's own comes first, and an export must not keep the casts.
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.is_autocast_enabled(device_type)
    ):
        return call(*args, **kwargs)
    # One region for each call: a longer one would keep casts of stale weights.
    with torch.autocast(device_type, dtype):
        output = call(*args, **kwargs)
    return convert_tensors(output, lambda each: each.float() if each.dtype == dtype else each)


class _AutocastCall:
    def __init__(self, model: nn.Module, device_type: str, dtype: torch.dtype) -> None:
        self._model, self._device_type, self._dtype = model, device_type, dtype
        # What `model.compile()` has made, if the script has called it.
        self.compiled = vars(model).get("_compiled_call_impl")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.around(self.compiled or self._model._call_impl, *args, **kwargs)

    def around(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return call_with_autocast(self._device_type, self._dtype, call, *args, **kwargs)
