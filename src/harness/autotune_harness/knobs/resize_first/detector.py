"""Tries the resize first on a few samples, to find what it saves and whether their targets fit."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import torch

from ...datasets import pictures
from ...standalone.early_resize import reorderings
from ..loader_fix import Saving

_FEWEST_SAMPLES, _MOST_SAMPLES, _ENOUGH_S = 2, 16, 0.2
Sample = list[torch.Tensor]


def check(loader: Any) -> Saving:
    """Changes the data set and the process, so it must run in a fork."""
    found = reorderings(loader)
    # The first sample pays for imports.
    _, first_s = _timed(loader, 1)
    count = max(_FEWEST_SAMPLES, min(_MOST_SAMPLES, int(_ENOUGH_S / first_s)))
    before, before_s = _timed(loader, count)
    for reordering in found:
        reordering.apply()
    after, after_s = _timed(loader, count)
    names = ", ".join(dict.fromkeys(name for each in found for name in each.augmentations))
    saving = Saving(None, max(before_s - after_s, 0.0) / len(before), names)
    if any(_picture_shape(old) != _picture_shape(new) for old, new in zip(before, after)):
        saving.obstacle = "the pictures would get another shape"
    elif any(each.moves_pixels for each in found) and any(map(_has_separate_target, before)):
        saving.obstacle = "a mask or boxes might no longer fit their picture"
    return saving


def _timed(loader: Any, count: int) -> tuple[list[Sample], float]:
    began = perf_counter()
    return pictures.read(loader, count), perf_counter() - began


def _picture_shape(sample: Sample) -> torch.Size | None:
    return getattr(pictures.largest(sample), "shape", None)


def _has_separate_target(sample: Sample) -> bool:
    """Whether a sample has a mask or coordinates that other code may have transformed. Those of
    torchvision's own types go through the same transforms as their picture."""
    picture = pictures.largest(sample)
    if picture is None or any(_is_torchvisions_target(each) for each in sample):
        return False
    # Each array is in a sample twice: as it was read, and in a batch.
    has_mask = sum(pictures.covers(each, picture) for each in sample) > 2
    return has_mask or any(pictures.may_be_pixels(each, picture) for each in sample)


def _is_torchvisions_target(array: torch.Tensor) -> bool:
    kind = type(array)
    return kind.__module__.startswith("torchvision.") and kind.__name__ != "Image"
