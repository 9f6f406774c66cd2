"""Reads a few samples of a loader, and tells their pictures, masks and coordinates apart."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset

from ..standalone.generators import seed_global_generators
from ..standalone.nested_tensors import is_dataclass_instance

# A tensor with a shorter side is no picture.
_SMALLEST_SIDE = 8
# Coordinates that are shares of the picture stay below this, and hold at any size.
_LARGEST_SHARE = 2


def read(loader: Any, count: int) -> list[list[torch.Tensor]]:
    """The arrays of some samples, and then of the batch that each makes alone. The same samples get
    the same random numbers in every call. This changes the process, so it must run in a fork."""
    dataset, found = loader.dataset, []
    seed_global_generators(0)
    if isinstance(dataset, IterableDataset):
        samples: Iterator[Any] = itertools.islice(dataset, count)
    else:
        indices = random.Random(0).sample(range(len(dataset)), min(count, len(dataset)))
        samples = (dataset[index] for index in indices)
    for sample in samples:
        own = list(_arrays(sample))
        batch = loader.collate_fn(sample if loader.batch_sampler is None else [sample])
        found.append([*own, *_arrays(batch)])
        seed_global_generators(len(found))
    return found


def is_picture(array: torch.Tensor) -> bool:
    """A mask counts too."""
    return array.ndim >= 2 and side(array) >= _SMALLEST_SIDE


def side(picture: torch.Tensor) -> int:
    """The shorter of a picture's sides, which is what `image_size` means."""
    return int(min(picture.shape[-2:]))


def largest(arrays: list[torch.Tensor]) -> torch.Tensor | None:
    """The first of the largest pictures."""
    return max(
        (each for each in arrays if each.ndim >= 3 and is_picture(each)),
        key=torch.numel,
        default=None,
    )


def covers(mask: torch.Tensor, picture: torch.Tensor) -> bool:
    """Whether an array has a value for each of a picture's pixels, or for each block of them."""
    height, width = picture.shape[-2:]
    # NumPy's masks have their channels last.
    sides = [mask.shape[-2:], mask.shape[-3:-1]]
    return any(
        len(each) == 2
        and min(each) >= _SMALLEST_SIDE
        and height % each[0] == 0
        and height * each[1] == width * each[0]
        for each in sides
    )


def may_be_pixels(array: torch.Tensor, picture: torch.Tensor) -> bool:
    """Whether an array may hold boxes or points, in a picture's pixels."""
    array = array.squeeze()
    if array.ndim == 0 or array.numel() == 0 or is_picture(array):
        return False
    length = int(array.shape[-1])
    is_table: bool = array.ndim > 1 and 2 <= length <= 5
    is_row: bool = length == 4 or (array.is_floating_point() and length % 2 == 0)
    highest, longest_side = float(array.double().max()), int(max(picture.shape[-2:]))
    return (is_table or is_row) and _LARGEST_SHARE < highest <= 1.1 * longest_side


def _arrays(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass_instance(value):
        value = list(vars(value).values())
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_nested:
            yield value
    elif isinstance(value, (list, tuple)):
        if value and all(isinstance(each, (int, float)) for each in value):
            is_whole = all(isinstance(each, int) and abs(each) < 2**63 for each in value)
            yield torch.tensor(value, dtype=torch.int64 if is_whole else torch.float64)
        else:
            yield from (array for each in value for array in _arrays(each))
    elif (kind := getattr(getattr(value, "dtype", None), "kind", None)) in ("b", "i", "u", "f"):
        yield torch.tensor(value.astype("float64" if kind == "f" else "int64"))
