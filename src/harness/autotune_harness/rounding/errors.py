"""Measures how far rounding has moved a tensor, against how far its samples lie apart."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

_ROWS, _COLUMNS = 32, 256
# A quantile, since rounding also flips a few choices, as of a codebook's entry, which is harmless.
_QUANTILE = 0.9
# Values that differ by less than this share are the same value, added up in another order.
_SAME = 1e-6
# An error counts once it exceeds `_LEAST_ERROR` plus `_AMPLIFIED` times the error that came in. In
# bf16, an untrained ResNet-50's error builds up to 0.5 or more, by a little in each layer. A
# layer that loses the difference between its samples adds 1 or more at once.
_LEAST_ERROR, _AMPLIFIED = 0.1, 2.0


@dataclass
class Sample:
    """Some elements of a tensor, in a row for each sample of the batch."""

    shape: torch.Size
    dtype: torch.dtype
    values: torch.Tensor
    is_finite: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> Sample:
        plain = tensor.detach().as_subclass(torch.Tensor)
        rows = plain[:_ROWS].flatten(1) if plain.dim() > 1 else plain.reshape(-1, 1)[:_COLUMNS]
        # An odd stride does not stay in one channel.
        values = rows[:, :: rows.shape[1] // _COLUMNS | 1].to("cpu", torch.float32, copy=True)
        is_finite = all(math.isfinite(each) for each in torch.aminmax(plain))
        return Sample(tensor.shape, tensor.dtype, values, is_finite)


def error(rounded: Sample, exact: Sample) -> float:
    """1 where the rounding is as large as the differences between samples."""
    if exact.is_finite and not rounded.is_finite:
        return math.inf
    usable = exact.values.isfinite().all(0)
    values, others = exact.values[:, usable], rounded.values[:, usable]
    deviations = (values - values.mean(0)).abs()
    varies = deviations.amax(0) > _SAME * values.abs().amax(0)
    if varies.any():
        values, others, deviations = values[:, varies], others[:, varies], deviations[:, varies]
    else:
        # A batch of one, or a tensor that all samples share.
        deviations = (values - values.mean()).abs()
    if not values.numel() or (spread := _quantile(deviations)) <= _SAME * _quantile(values.abs()):
        return 0.0
    return _quantile((others - values).abs().nan_to_num(math.inf)) / spread


def is_more_than_noise(error: float, noise: float) -> bool:
    return error > _LEAST_ERROR + _AMPLIFIED * noise


def _quantile(values: torch.Tensor) -> float:
    return float(values.flatten().kthvalue(math.ceil(_QUANTILE * values.numel())).values)
