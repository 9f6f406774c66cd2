"""Loss scaling for injected fp16, with the kernels and the schedule of `torch.amp.GradScaler`.

A script with no scaler of its own expects true gradients as soon as `backward` returns, for
clipping or logging. They are therefore unscaled then, and not just before the update. The scale is
a power of two, which makes that exact.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from .patching import Call

_FIRST_SCALE = 65536.0
_GROWTH, _BACKOFF, _GROWTH_INTERVAL = 2.0, 0.5, 2000


class LossScaler:
    """Like `GradScaler`, it waits for the device only where the optimizer is not fused."""

    def __init__(self) -> None:
        # Both stay on the device.
        self._scale: Any = None
        self._good_steps: Any = None
        self._weights: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()
        # For each optimizer, 1 if one of its gradients is not finite.
        self._overflow: WeakKeyDictionary[Any, torch.Tensor] = WeakKeyDictionary()

    def backward(
        self,
        original: Call,
        optimizers: Iterable[Any],
        weights: Iterable[Any],
        loss: Any,
        **options: Any,
    ) -> None:
        """`weights` adds to those that are unscaled, since not all belong to an optimizer."""
        self._weights.update((id(weight), weight) for weight in weights)
        owned = [(optimizer, _weights(optimizer)) for optimizer in optimizers]
        scaled = dict(self._weights)
        scaled.update((id(weight), weight) for _, weights in owned for weight in weights)
        losses = [loss] if isinstance(loss, torch.Tensor) else loss
        if self._scale is None:
            self._scale = torch.full((), _FIRST_SCALE, dtype=torch.float32, device=losses[0].device)
            self._good_steps = torch.zeros_like(self._scale, dtype=torch.int32)
        # What earlier passes have accumulated must have the scale of what is added to it.
        for gradients in _gradients(scaled.values()):
            torch._foreach_mul_(gradients, _beside(gradients[0], self._scale))
        try:
            original([each.float() * _beside(each, self._scale) for each in losses], **options)
        finally:
            self._unscale(owned, scaled)

    def before_update(self, optimizer: Any) -> None:
        """Makes the optimizer skip an update whose gradients have overflowed."""
        overflow = self._overflow.pop(optimizer, None)
        if overflow is None:
            return
        torch._amp_update_scale_(
            self._scale, self._good_steps, overflow, _GROWTH, _BACKOFF, _GROWTH_INTERVAL
        )
        # Fused SGD leaves its momentum uninitialised if it skips its very first update.
        starting = not optimizer.state and optimizer.defaults.get("momentum")
        if getattr(optimizer, "_step_supports_amp_scaling", False) and not starting:
            optimizer.found_inf = overflow
        elif overflow.item():
            for weight in _weights(optimizer):
                weight.grad = None

    def after_update(self, optimizer: Any) -> None:
        if self._scale is not None:
            vars(optimizer).pop("found_inf", None)

    def _unscale(self, owned: list[tuple[Any, list[Any]]], scaled: dict[int, Any]) -> None:
        inverse = self._scale.reciprocal()
        for optimizer, weights in owned:
            # Another optimizer may have the same weights, which are unscaled only once.
            shared = [weight for weight in weights if id(weight) not in scaled]
            own = [scaled.pop(id(weight)) for weight in weights if id(weight) in scaled]
            self._overflow[optimizer] = overflow = _multiply_and_check(own, inverse)
            if shared:
                overflow += _multiply_and_check(shared, torch.ones_like(inverse))
                overflow.clamp_(max=1)
        if scaled:
            _multiply_and_check(scaled.values(), inverse)


def updates_during_backward(weights: Iterable[Any]) -> bool:
    """Such a hook would step the optimizer on gradients that are still scaled."""
    return any(getattr(weight, "_post_accumulate_grad_hooks", None) for weight in weights)


def _weights(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _beside(tensor: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return value.to(tensor.device, non_blocking=not tensor.is_cpu)


def _gradients(weights: Iterable[Any]) -> Iterable[list[torch.Tensor]]:
    """In groups that one kernel can take."""
    groups: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
    for weight in weights:
        if (gradient := weight.grad) is not None:
            values = gradient._values() if gradient.is_sparse else gradient
            values = values.detach() if values.requires_grad else values
            groups.setdefault((values.device, values.dtype), []).append(values)
    return groups.values()


def _multiply_and_check(weights: Iterable[Any], factor: torch.Tensor) -> torch.Tensor:
    """Multiplies the gradients, and gives 1 if any is not finite."""
    overflow = torch.zeros_like(factor)
    for gradients in _gradients(weights):
        found = _beside(gradients[0], overflow)
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, _beside(found, factor))
        overflow = _beside(factor, found)
    return overflow
