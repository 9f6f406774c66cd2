"""Makes an optimizer's state fit a fused update, also after it was loaded from a checkpoint."""

from __future__ import annotations

from typing import Any

import torch

# Tells a `GradScaler` that the optimizer can skip an update by itself.
_SKIPS_UPDATES = "_step_supports_amp_scaling"


def keep_fused(optimizer: Any) -> None:
    """Puts `fused=True` back, which loading a checkpoint has replaced with the saved option."""
    if optimizer.defaults.get("fused"):
        set_fused(optimizer, True)


def set_fused(optimizer: Any, fused: bool | None, foreach: bool | None = None) -> None:
    for group in (optimizer.defaults, *optimizer.param_groups):
        group.update(fused=fused, foreach=foreach)
    vars(optimizer).pop(_SKIPS_UPDATES, None)
    if fused:
        setattr(optimizer, _SKIPS_UPDATES, True)
    # The fused kernel reads the step count on the weights' device.
    for weight, state in optimizer.state.items():
        if has_movable_step(optimizer, state):
            state["step"] = state["step"].to(weight.device if fused else "cpu")
    match_state_layout(optimizer)


def has_movable_step(optimizer: Any, state: dict[str, Any]) -> bool:
    return torch.is_tensor(state.get("step")) and not optimizer.defaults.get("capturable")


def match_state_layout(optimizer: Any) -> None:
    """A fused optimizer pairs elements by their place in memory. Loaded state in another memory
    layout than its weight's would silently corrupt the weight."""
    for weight, state in optimizer.state.items():
        for key, value in state.items() if torch.is_tensor(weight) else ():
            is_dense = torch.is_tensor(value) and value.layout == weight.layout == torch.strided
            if is_dense and value.shape == weight.shape and value.stride() != weight.stride():
                state[key] = value.new_empty_strided(weight.shape, weight.stride()).copy_(value)
