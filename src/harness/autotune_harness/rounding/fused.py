"""Compares an update by a fused optimizer with the same update by the plain one."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any

import torch

from ..pytorch import tensors
from .errors import is_more_than_noise

# The weights that are copied for the comparison have at most this many elements.
_MOST_ELEMENTS = 1 << 22


class UpdateCheck:
    """Repeats the update that is about to run, on copies of one weight of each shape."""

    def __init__(self, optimizer: Any) -> None:
        # The script's subclass may do more in its step, which fusing does not change.
        kind: Any = next(
            each for each in type(optimizer).__mro__ if each.__module__.startswith("torch.optim.")
        )
        self._pairs: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        # A fused optimizer is given gradients that are still scaled.
        scale = getattr(optimizer, "grad_scale", None)
        groups = []
        states: dict[torch.Tensor, Any] = defaultdict(dict)
        for group, weight in _some_weights(optimizer):
            copy = weight.detach().clone()
            copy.grad = weight.grad / (1.0 if scale is None else scale.to(weight.device))
            state = tensors.convert(dict(optimizer.state.get(weight, {})), torch.clone)
            if torch.is_tensor(state.get("step")):
                state["step"] = state["step"].cpu()
            states[copy] = state
            plain = {"params": [copy], "fused": False, "foreach": False, "capturable": False}
            groups.append({**group, **plain})
            self._pairs.append((weight, copy.clone(), copy))
        reference = kind.__new__(kind)
        vars(reference).update(defaults=dict(optimizer.defaults), param_groups=groups, state=states)
        # The step is unwrapped, so that no hook takes this for an update of the script's.
        with torch.no_grad():
            inspect.unwrap(kind.step)(reference)

    def harm(self) -> str | None:
        for weight, before, after in self._pairs:
            wanted = (after - before).abs().double().norm().item()
            missed = (weight.detach() - after).abs().double().norm().item()
            # Both results are rounded to the weight's type.
            rounding = torch.finfo(weight.dtype).eps * before.abs().double().norm().item()
            if wanted and is_more_than_noise(missed / wanted, rounding / wanted):
                share, shape = missed / wanted, tuple(weight.shape)
                return f"its update of a weight of shape {shape} is {share:.0%} off the plain one"
        return None


def _some_weights(optimizer: Any) -> list[tuple[dict[str, Any], Any]]:
    by_layout = {
        (weight.shape, weight.stride()): (group, weight)
        for group in optimizer.param_groups
        for weight in group["params"]
        if weight.grad is not None and type(weight.data) is torch.Tensor
    }
    chosen: list[tuple[dict[str, Any], Any]] = []
    room = _MOST_ELEMENTS
    for group, weight in sorted(by_layout.values(), key=lambda pair: pair[1].numel()):
        room -= weight.numel()
        if room >= 0 or not chosen:
            chosen.append((group, weight))
    return chosen
