"""Compares fused attention with the eager function that it replaces, on the same inputs."""

from __future__ import annotations

from typing import Any

import torch

from ..base.monkey_patches import Call
from ..pytorch import tensors
from .errors import Sample, error, is_more_than_noise

# In float64 the two agree but for a softmax that the model takes in float32.
_SAME_ARITHMETIC = 1e-3
# A model that caps its scores shows that only once they are large, as they become in training.
_LARGE_SCORES = 100.0


def harm(
    fused: Call, eager: Call, layer: Any, inputs: tuple[Any, ...], options: dict[str, Any]
) -> str | None:
    """The arguments are those of `AttentionFuser.fused`. It checks the batch's first sample."""
    query, name = inputs[0], type(layer).__name__

    def first(each: torch.Tensor) -> torch.Tensor:
        return each.detach()[:1] if each.dim() == query.dim() else each.detach()

    def outputs(inputs: tuple[Any, ...], options: dict[str, Any]) -> tuple[Sample, Sample]:
        results = fused(eager, layer, inputs, **options), eager(layer, *inputs, **options)[0]
        # Each position counts as a sample.
        one, other = (Sample.of(each.flatten(2).flatten(0, 1)) for each in results)
        return one, other

    own = tensors.convert((inputs, {**options, "dropout": 0.0}), first)
    wide = tensors.convert(own, lambda each: each.double() if each.is_floating_point() else each)
    with torch.no_grad():
        fused_output, eager_output = outputs(*own)
        with torch.autocast(query.device.type, enabled=False):
            (queries, keys, *rest), wide_options = wide
            exact = outputs(*wide)
            size = queries.std() * keys.std()
            large = outputs(
                (queries * (_LARGE_SCORES / size).nan_to_num(1, 1), keys, *rest), wide_options
            )
    if (found := max(error(*exact), error(*large))) > _SAME_ARITHMETIC:
        return f"the fused kernel computes something else than {name} does, by {found:.1%}"
    found = error(fused_output, exact[1])
    if is_more_than_noise(found, error(eager_output, exact[1])):
        return f"the fused kernel's outputs differ from those of {name} by {found:.0%}"
    return None
