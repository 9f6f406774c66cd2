"""Checks that scaling a loader's transforms resizes its pictures, with their masks and boxes."""

from __future__ import annotations

import torch
from torch.utils.data import DataLoader

from ...datasets import pictures
from ...pytorch import errors
from ...standalone.image_scale import ImageScale

_SAMPLES = 4
Sample = list[torch.Tensor]


def obstacle(loader: DataLoader[object], scale: ImageScale, trains: bool) -> str:
    """What would go wrong, or an empty text. It changes the data set, so it must run in a fork."""
    roots = loader.dataset, loader.collate_fn
    is_scaled = bool(scale.transforms(*roots))
    before = pictures.read(loader, _SAMPLES)
    scale.apply(*roots)
    try:
        after = pictures.read(loader, _SAMPLES)
    except Exception as error:
        return f"fails at {scale.size} ({errors.cause(error)})"
    unmoved = []
    for old, new in zip(before, after):
        picture = pictures.largest(old)
        resized = next((b for a, b in zip(old, new) if a is picture), None)
        # Validation may take whole pictures of any size, which have nothing to scale.
        has_the_size = picture is not None and pictures.side(picture) == scale.instead_of
        if not (trains or has_the_size or (is_scaled and picture is not None)):
            continue
        if picture is None or resized is None or not _follows(picture, resized, scale):
            return "does not get the size of its pictures from a torchvision transform"
        if any(pictures.covers(a, picture) and a.shape == b.shape for a, b in zip(old, new)):
            return "has a mask or a second picture that would keep its size"
        unmoved += _unmoved_coordinates(old, new, picture)
    return (
        "may have boxes or points that would not move with their picture"
        if unmoved and all(unmoved)
        else ""
    )


def _follows(picture: torch.Tensor, resized: torch.Tensor, scale: ImageScale) -> bool:
    wanted = scale.scaled(pictures.side(picture))
    # A side that follows from the other one is rounded twice.
    return bool(picture.shape != resized.shape) and abs(pictures.side(resized) - wanted) <= 1


def _unmoved_coordinates(old: Sample, new: Sample, picture: torch.Tensor) -> list[bool]:
    """Whether nothing that may be coordinates has changed, if there is any such thing. Beside boxes
    that do change, a row of labels can look like them."""
    same = [torch.equal(a, b) for a, b in zip(old, new) if pictures.may_be_pixels(a, picture)]
    return [all(same)] if same else []
