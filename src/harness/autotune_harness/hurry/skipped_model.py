"""Makes a model's call nearly free, by giving the script the model's earlier output again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..base.monkey_patches import Call
from ..loop.hooks import LoopHooks
from ..loop.listener import Listener
from ..loop.optimizers import Optimizers
from ..loop.route import Route
from ..pytorch import tensors
from ..standalone.accumulation import UNWATCHED_GRADIENT
from ..standalone.identity_map import IdentityMap

_MOST_OUTPUTS = 8
# A stand-in gradient is not zero, since a script may divide by a gradient's norm.
_STAND_IN_VALUE = 1e-4


class SkippedModel:
    """A wrapper for a `Route`. The output depends on one weight, so the backward pass and the
    optimizer still have something to do. `may_skip` is asked before each call that could be."""

    def __init__(self, route: Route, optimizers: Optimizers, may_skip: Callable[[], bool]) -> None:
        self._module, self._may_skip = route.module, may_skip
        trained = [weight for weight in route.module.parameters() if weight.requires_grad]
        # A weight that no optimizer has may be frozen later.
        owned = set(map(id, optimizers.weights()))
        smallest = min(trained, key=lambda each: (id(each) not in owned, each.numel()))
        # An optimizer passes over a weight with no gradient, and an update by hand would not.
        self._weights = [smallest] if optimizers else trained
        # The model's outputs, by the shapes of its inputs.
        self._outputs: dict[tuple[Any, ...], Any] = {}

    def __call__(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if not (torch.is_grad_enabled() and self._module.training):
            return call(*args, **kwargs)
        shapes = tuple(each.shape for each in tensors.dense((args, kwargs)))
        if shapes in self._outputs and self._may_skip():
            zero = sum(weight.sum() * 0 for weight in self._weights)
            return tensors.convert(self._outputs[shapes], lambda each: _on_graph(each, zero))
        output = call(*args, **kwargs)
        if len(self._outputs) < _MOST_OUTPUTS:
            self._outputs[shapes] = tensors.convert(output, _kept)
        return output


class StandInGradients(Listener):
    """Gives a gradient to each weight that a `SkippedModel` leaves without one, since a script may
    log or clip them all. The optimizer does not see those, so that its step stays nearly free."""

    def __init__(self, loop: LoopHooks) -> None:
        self._optimizers, self._models = loop.optimizers, loop.models
        # The weights that a real pass has given a gradient, each with its stand-in once it has one.
        self._stand_ins: IdentityMap[torch.Tensor | None] = IdentityMap()
        self._given: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._hidden: list[tuple[torch.Tensor, torch.Tensor]] = []

    def before_backward(self) -> None:
        # A real gradient must not be added to a stand-in, which the optimizer would then miss.
        self._take_back()
        self._given = []

    def after_backward(self, loss: torch.Tensor | None) -> None:
        # The first pass is a real one. It may also give gradients to weights of no optimizer.
        others = self._stand_ins.objects() or [
            weight for each in self._models.called() for weight in each.parameters()
        ]
        for weight in {id(each): each for each in (*self._optimizers.weights(), *others)}.values():
            if (gradient := UNWATCHED_GRADIENT.__get__(weight)) is not None:
                if weight not in self._stand_ins and not gradient.is_sparse:
                    self._stand_ins[weight] = None
            elif weight.requires_grad and weight in self._stand_ins:
                if (stand_in := self._stand_ins.get(weight)) is None:
                    stand_in = self._stand_ins[weight] = torch.full_like(weight, _STAND_IN_VALUE)
                UNWATCHED_GRADIENT.__set__(weight, stand_in)
                self._given.append((weight, stand_in))

    def before_update(self, optimizer: Any) -> None:
        self._hidden += self._take_back()

    def after_update(self, optimizer: Any) -> None:
        hidden, self._hidden = self._hidden, []
        for weight, stand_in in hidden:
            weight.grad = stand_in

    def before_evaluation(self) -> None:
        """Frees the stand-ins' memory, which validation and the real step after it may need."""
        if self._given:
            self._given = []
            for weight in self._stand_ins.objects():
                self._stand_ins[weight] = None

    def _take_back(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        in_place = [
            (weight, each)
            for weight, each in self._given
            if UNWATCHED_GRADIENT.__get__(weight) is each
        ]
        for weight, _ in in_place:
            UNWATCHED_GRADIENT.__set__(weight, None)
        return in_place


class SkippedEvaluation:
    """A wrapper for a `Route`, for validation that has no loader and so cannot be cut short."""

    def __init__(self, route: Route, may_skip: Callable[[], bool]) -> None:
        self._module, self._may_skip = route.module, may_skip
        self._shapes: tuple[Any, ...] | None = None
        self._output: Any = None

    def __call__(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() or self._module.training:
            return call(*args, **kwargs)
        shapes = tuple(each.shape for each in tensors.dense((args, kwargs)))
        if shapes != self._shapes or not self._may_skip():
            self._shapes, self._output = shapes, call(*args, **kwargs)
        return tensors.convert(self._output, torch.Tensor.clone)


def _kept(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _on_graph(tensor: torch.Tensor, zero: Any) -> torch.Tensor:
    return tensor.detach() + zero.to(tensor) if tensor.requires_grad else tensor
