"""The memory layout of 4-D weights, their optimizer state and the model's 4-D inputs."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..base.identity_map import IdentityMap
from ..base.patches import Call, Patches
from ..loop.listener import Listener
from ..loop.optimizers import Optimizers
from ..loop.route import Route
from ..runtime import tensors
from .knob import Knob


class ChannelsLast(Knob):
    name = "channels_last"
    failure_signs = ("view size is not compatible", "contiguous")

    def apply(self, value: bool, patches: Patches) -> None:
        conversion = _Conversion(value, self.loop.optimizers, patches)
        self.loop.subscribe(conversion, patches)
        self.loop.models.for_each(conversion.convert_model, patches)

    def read(self) -> bool:
        return _is_channels_last(self.loop.models.weights())

    def obstacle(self) -> str | None:
        if _layout_sensitive(self.loop.models.weights()):
            return None
        return self._missing_model() or "the model has no 4-D weights whose layout could change"


class _Conversion(Listener):
    def __init__(self, last: bool, optimizers: Optimizers, patches: Patches) -> None:
        self._last, self._optimizers, self._patches = last, optimizers, patches
        self._layout = torch.channels_last if last else torch.contiguous_format
        # The weights that were converted, each with the strides that it had.
        self._own_strides: IdentityMap[tuple[int, ...]] = IdentityMap()
        patches.on_undo("the layout of the weights", self._restore)

    def before_distributing(self, module: nn.Module) -> None:
        self._convert_weights(module)

    def convert_model(self, route: Route) -> None:
        self._convert_weights(route.module)
        if any(weight in self._own_strides for weight in route.module.parameters()):
            route.wrap(ChannelsLast.name, self._convert_inputs, self._patches)

    def _convert_weights(self, module: nn.Module) -> None:
        weights = [each for each in module.parameters() if not nn.parameter.is_lazy(each)]
        if not _layout_sensitive(weights) or _is_channels_last(weights) == self._last:
            return
        for weight in (weight for weight in weights if weight.dim() == 4):
            self._own_strides[weight] = weight.stride()
            # Unlike `contiguous`, this also restrides a 1x1 kernel, which fits both layouts.
            self._move(weight, functools.partial(torch.empty_like, memory_format=self._layout))

    def _restore(self) -> None:
        for weight, strides in self._own_strides.items():
            self._move(
                weight, lambda old, strides=strides: old.new_empty_strided(old.shape, strides)
            )

    def _move(self, weight: torch.Tensor, allocate: Call) -> None:
        """A fused optimizer pairs elements by their place in memory, so state in another layout
        than its weight's would silently corrupt the weight."""
        state = [each for o in self._optimizers for each in tensors.dense(o.state.get(weight))]
        for tensor in (weight, weight.grad, *state):
            if tensor is not None and tensor.shape == weight.shape:
                tensor.data = allocate(tensor.data).copy_(tensor.data)

    def _convert_inputs(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tensors.convert((args, kwargs), self._convert_input)
        return call(*args, **kwargs)

    def _convert_input(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dim() != 4 or tensor.layout != torch.strided:
            return tensor
        return tensor.contiguous(memory_format=self._layout)


def _layout_sensitive(weights: Iterable[Any]) -> list[torch.Tensor]:
    """The weights whose two layouts differ."""
    return [w for w in weights if w.dim() == 4 and w.shape[1] > 1 and w.shape[2] * w.shape[3] > 1]


def _is_channels_last(weights: Iterable[Any]) -> bool:
    sensitive = _layout_sensitive(weights)
    return any(each.is_contiguous(memory_format=torch.channels_last) for each in sensitive)
