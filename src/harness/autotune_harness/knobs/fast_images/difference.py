"""Compares batches: their pictures up to rounding, and everything else exactly."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch

from ...pytorch import pictures, tensors
from ...standalone.pending_floats import plain_floats

_PLAIN_VALUES = (str, bytes, bool, int, float)


class Difference:
    def __init__(self) -> None:
        self._rest_differs = False
        # By place in the batch, the pictures' squared errors and squared deviations, added up.
        self._errors: dict[int, float] = {}
        self._deviations: dict[int, float] = {}

    def add(self, original: Any, other: Any) -> Difference:
        ones, others = _parts(original), _parts(other)
        self._rest_differs |= len(ones) != len(others)
        for place, (one, each) in enumerate(zip(ones, others)):
            if _form(one) != _form(each):
                self._rest_differs = True
            elif not isinstance(one, torch.Tensor):
                self._rest_differs |= repr(one) != repr(each)
            elif pictures.may_be_pictures(one):
                self._add_pictures(place, one.float().nan_to_num(), each.float().nan_to_num())
            else:
                self._rest_differs |= not one.isclose(each, 0, 0, equal_nan=True).all()
        return self

    @property
    def is_none(self) -> bool:
        return not self._rest_differs and not any(self._errors.values())

    def harm(self) -> str | None:
        if self._rest_differs:
            return "more than the pictures of a batch would change"
        for place, error in self._errors.items():
            if error > pictures.MOST_ROUNDING**2 * (deviation := self._deviations[place]):
                share = math.sqrt(error / max(deviation, error))
                return f"its pictures would change by {share:.0%}, which is more than rounding"
        return None

    def _add_pictures(self, place: int, one: torch.Tensor, other: torch.Tensor) -> None:
        for sums, values in ((self._errors, one - other), (self._deviations, one - one.mean())):
            sums[place] = sums.get(place, 0.0) + values.square().sum().item()


def _parts(batch: Any) -> list[Any]:
    """The tensors, arrays, numbers and texts. Other objects cannot be compared."""
    parts, numpy = [], sys.modules["numpy"]
    for leaf in tensors.leaves(batch):
        if isinstance(leaf, numpy.ndarray) and leaf.dtype.kind in "biuf":
            leaf = torch.from_numpy(numpy.array(leaf, order="C"))
        if tensors.dense(leaf) or type(leaf) in _PLAIN_VALUES:
            parts.append(plain_floats(leaf))
    return parts


def _form(part: Any) -> Any:
    return type(part), getattr(part, "dtype", None), getattr(part, "shape", None)
