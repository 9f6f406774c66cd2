"""Makes a batch's random draws depend on its place in the job, and not on who loads it."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

from ..standalone.generators import seed_global_generators


def seed_for(*place: object) -> int:
    return zlib.crc32(repr(place).encode())


class SeededIndices:
    """Goes to a worker in place of a batch's indices. The worker unpickles it just before it loads
    the batch, which seeds its generators and gives it the indices. So spawned workers need no
    patch."""

    def __init__(self, seed: int, indices: Any) -> None:
        self._arguments = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_worker, self._arguments

    def __iter__(self) -> Iterator[Any]:
        """Seeds this process instead, where the worker guard loads the batch in it."""
        yield from _seed_worker(*self._arguments)


def _seed_worker(seed: int, indices: Any) -> Any:
    seed_global_generators(seed)
    return indices
