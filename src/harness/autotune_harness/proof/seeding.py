"""Makes a batch's random draws depend on its place in the job, and not on who loads it."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from ..datasets.forking import seed_global_generators


def seed_for(*place: object) -> int:
    return zlib.crc32(repr(place).encode())


@contextlib.contextmanager
def own_random_state() -> Iterator[None]:
    """Restores the global generators of Python, NumPy and torch afterwards."""
    numpy = sys.modules.get("numpy.random")
    python, tensors, arrays = random.getstate(), torch.get_rng_state(), numpy and numpy.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        torch.set_rng_state(tensors)
        if numpy:
            numpy.set_state(arrays)


class SeededIndices:
    """Goes to a worker in place of a batch's indices. The worker unpickles it just before it loads
    the batch, which seeds its generators and gives it the indices. So spawned workers need no
    patch."""

    def __init__(self, seed: int, indices: Any) -> None:
        self._arguments = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_worker, self._arguments

    def __iter__(self) -> Iterator[Any]:
        """For the worker guard, which may load the batch in the training process."""
        yield from _seed_worker(*self._arguments)


def _seed_worker(seed: int, indices: Any) -> Any:
    seed_global_generators(seed)
    return indices
