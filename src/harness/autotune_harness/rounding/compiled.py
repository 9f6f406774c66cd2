"""Compares a compiled model's outputs and gradients with those of the same model run eagerly."""

from __future__ import annotations

from typing import Any

import torch

from ..base.monkey_patches import Call
from ..pytorch import tensors
from .errors import Sample, error, is_more_than_noise
from .model_call import ModelCall

_ELEMENTS_OF_A_GRADIENT = 1024


def harm(call: ModelCall, compiled: Call, precision: str) -> str | None:
    """The compiler draws its own dropout masks and rounds at other places. So the noise is what
    other draws, in the trial's `precision`, do to the eager model."""
    exact = _results(call, call.run_eagerly("fp32"))
    noisy = _results(call, call.run_eagerly(precision, seed=1))
    for subject, sample in _results(call, call.run(compiled)).items():
        own, other = exact.get(subject), noisy.get(subject)
        if own is None or other is None or not sample.shape == own.shape == other.shape:
            continue
        if is_more_than_noise(found := error(sample, own), error(other, own)):
            return f"the compiled model's {subject} differ from the eager one's by {found:.0%}"
    return None


def _results(call: ModelCall, output: Any) -> dict[str, Sample]:
    computed = [each for each in tensors.dense(output) if each.requires_grad and each.numel()]
    computed = [each for each in computed if each.is_floating_point()]
    if not computed:
        return {}
    results = {"outputs": Sample.of(max(computed, key=torch.numel))}
    generator = torch.Generator().manual_seed(0)
    upstream = [
        (torch.randn(each.shape, generator=generator) / each.numel() ** 0.5).to(each)
        for each in computed
    ]
    weights = [each for each in call.model.parameters() if each.requires_grad]
    try:
        gradients = torch.autograd.grad(computed, weights, upstream, allow_unused=True)
    except RuntimeError as refusal:
        # Reentrant activation checkpointing allows only `backward`.
        if "checkpoint" not in str(refusal):
            raise
        return results
    flat = [each.reshape(-1) for each in tensors.dense(gradients) if each.is_floating_point()]
    parts = [each[:: len(each) // _ELEMENTS_OF_A_GRADIENT | 1].float().cpu() for each in flat]
    if parts:
        results["gradients"] = Sample.of(torch.cat(parts)[None])
    return results
