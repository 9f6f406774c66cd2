"""Tries the cache on the loader's collate function, to find the work that it repeats."""

from __future__ import annotations

import functools
import os
import sys
from time import perf_counter
from typing import Any

from ...base import callsites
from ...base.monkey_patches import Call, MonkeyPatches
from ...standalone.collate_cache import CachedCollate, CollateCode
from ...standalone.fetching import read_samples
from ...standalone.sample_cache import SampleCache
from ..loader_fix import Saving

_GROUP_SAMPLES, _ENOUGH_S = 8, 0.2


def check(loader: Any, cache: SampleCache, reader: Any, indices: list[int]) -> Saving | None:
    """Must run in a fork. `reader` gives the samples. `None` if no work can be kept."""
    # The threads of a tokenizer do not survive a fork.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    code, read = CollateCode(loader.collate_fn), functools.partial(read_samples, reader)
    cached, tokenizing_sites = CachedCollate(loader.collate_fn, code, cache), _watch_tokenizers()
    began, filled = perf_counter(), list[int]()
    try:
        for start in range(0, len(indices), _GROUP_SAMPLES):
            cached(read(group := indices[start : start + _GROUP_SAMPLES]))
            filled += group
            if not cache.is_active or not cache.store.collated:
                return None
            if perf_counter() - began > _ENOUGH_S:
                break
        cached(read(filled[:_GROUP_SAMPLES]))
        # No two epochs have the same batches.
        orders = filled[::-1], filled[1:]
        plain_s, cached_s = (
            min(_sample_s(collate, read(order)) for order in orders)
            for collate in (loader.collate_fn, cached)
        )
    except Exception:
        # The function may need a whole batch. The data set's part of the check still counts.
        return None
    if cached.token_use.hits:
        site = next(filter(None, tokenizing_sites), None)
        return Saving(None, plain_s - cached_s, "each text's tokens", site=site)
    used = [code.sites[name] for name, call in sorted(cached.calls.items()) if call.use.hits]
    if not used:
        return None
    what = "what its collate function makes of each sample"
    return Saving(None, plain_s - cached_s, what, site=callsites.place(used[0].file, used[0].line))


def _sample_s(collate: Call, samples: list[Any]) -> float:
    began = perf_counter()
    collate(samples)
    return (perf_counter() - began) / len(samples)


def _watch_tokenizers() -> list[str | None]:
    """Gives a list that gains the user's line for each batch that is tokenized."""
    sites: list[str | None] = []

    def note(*_arguments: Any) -> None:
        sites.append(callsites.caller_of(CachedCollate))

    kind = getattr(sys.modules.get("tokenizers"), "Tokenizer", None)
    for name in ("encode_batch", "encode_batch_fast"):
        if hasattr(kind, name):
            MonkeyPatches("the cache's detector").call_before(kind, name, note)
    return sites
