"""Indexes a data set in memory once for a batch, where torch does that once for each sample."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import torch
from torch.utils.data import TensorDataset, default_collate, default_convert

from ..base.patches import Call
from ..runtime import tensors
from ..standalone.state import StateReader, digests_of
from . import fetching, subsets
from .effects import Generators
from .fetching import FastFetch, Verdict

# A list's length must not be mistaken for a dimension, so two sizes are checked.
_CHECKED_SIZES = (3, 128)
_TIMINGS = 3


class WholeBatches(FastFetch):
    def __init__(self, dataset: Any) -> None:
        self._outer, self._dataset = dataset, subsets.innermost(dataset)
        self.depends_on_state = type(self._dataset) is not TensorDataset

    def fetch(self, indices: list[Any], collate: Call, generators: Generators) -> Any:
        rows = self._dataset[subsets.inner_indices(self._outer, indices)]
        return tensors.convert(default_convert(rows), torch.Tensor.contiguous)


def check(loader: Any) -> Verdict:
    """Call it in a fork."""
    dataset, reader = loader.dataset, StateReader()
    if loader.collate_fn is not default_collate:
        return Verdict("the loader has a collate_fn of its own")
    fast, state = WholeBatches(dataset), fetching.state_of(dataset, reader)
    generators = Generators(state)
    for size in _CHECKED_SIZES:
        indices = fetching.some_indices(dataset, size)
        # First, since most data sets refuse a list at once.
        with generators.noting_effects() as effects:
            fast.fetch(indices, default_collate, generators)
        if effects.must_be_repeated or not fetching.agrees(fast, loader, indices, generators):
            return Verdict("the data set gives another batch for a list of indices")
    if changed := fetching.changed_paths(digests_of(state), fetching.state_of(dataset, reader)):
        return Verdict(f"reading changes `{changed[0]}`")
    singly_s = _least_s(fetching.plain_fetch, dataset, indices, default_collate)
    at_once_s = _least_s(fast.fetch, indices, default_collate, generators)
    return Verdict(saved_s=(singly_s - at_once_s) / len(indices))


def _least_s(call: Call, *args: Any) -> float:
    times = []
    for _ in range(_TIMINGS):
        began = perf_counter()
        call(*args)
        times.append(perf_counter() - began)
    return min(times)
