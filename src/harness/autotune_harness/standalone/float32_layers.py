"""Keeps the layers that half precision would harm in float32, inside any autocast region."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn

from .nested_tensors import convert_tensors


def keep_in_float32(model: nn.Module, *names: str) -> None:
    """`names` are as in `model.named_modules()`. The model keeps its class and its `state_dict`."""
    for name in names:
        layer = model.get_submodule(name)
        if not is_kept_in_float32(layer):
            vars(layer)["forward"] = _Float32Forward(layer)


def is_kept_in_float32(layer: nn.Module) -> bool:
    # The classes are compared by name, since a project may hold several copies of this file.
    return type(vars(layer).get("forward")).__name__ == _Float32Forward.__name__


class _Float32Forward:
    def __init__(self, layer: nn.Module) -> None:
        self._layer = layer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        layer, forward = self._layer, type(self._layer).forward
        device_type = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
        if not torch.is_autocast_enabled(device_type):
            return forward(layer, *args, **kwargs)
        args, kwargs = convert_tensors((args, kwargs), _as_float32)
        with torch.autocast(device_type, enabled=False):
            return forward(layer, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Float32Forward:
        return _Float32Forward(copy.deepcopy(self._layer, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved model is the plain one, and loads without this file."""
        return getattr, (self._layer, "forward")


def _as_float32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
