"""Tries the collate cache on the loader's collate function, to find the work that it repeats."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from torch.utils.data import default_collate

from ...base import callsites
from ...base.monkey_patches import Call, MonkeyPatches
from ...standalone.cached_sites import CallSites
from ...standalone.cached_tokens import TOKENS_KIND, Tokens
from ...standalone.collate_cache import CachedCollate, CollateCache
from ...standalone.fetching import read_samples
from ..loader_fix import Saving
from .size import needed_bytes

_GROUP_SAMPLES, _ENOUGH_S = 8, 0.1


def start(loader: Any) -> CollateCache:
    cache = CollateCache()
    cache.kinds = [] if loader.collate_fn is default_collate else [Tokens, CallSites]
    try:
        cache.before_workers(loader)
    except Exception:
        cache.turn_off(None)
    return cache


def check(loader: Any, cache: CollateCache, reader: Any, indices: list[int]) -> Saving | None:
    """Must run in a fork. `reader` gives the samples. `None` if no work can be kept."""
    # The threads of a tokenizer do not survive a fork.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    read, tokenizing_sites = functools.partial(read_samples, reader), _watch_tokenizers()
    began, filled = perf_counter(), list[int]()
    try:
        cached = CachedCollate(loader.collate_fn, cache)
        for first in range(0, len(indices), _GROUP_SAMPLES):
            cached(read(group := indices[first : first + _GROUP_SAMPLES]))
            filled += group
            if not cache.is_active or not cache.store.samples:
                return None
            if perf_counter() - began > _ENOUGH_S:
                break
        # The second reading also stores what the first batch only timed.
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
    found = list(_work_found(cache, cached, tokenizing_sites)) if cache.is_active else []
    if not found or cached_s >= plain_s:
        return None
    _, what, site = found[0]
    calls = [*dict.fromkeys(call for call, _, _ in found)]
    return Saving(None, plain_s - cached_s, what, needed_bytes(cache.store), site, calls)


def _work_found(
    cache: CollateCache, cached: CachedCollate, tokenizing_sites: list[str | None]
) -> Iterator[tuple[str, str, str | None]]:
    """For each kind of result in the last batch: the function that a patch calls to keep it, what
    it is, and its line."""
    kinds = {use.kind for use in cached.results.uses if use.hits}
    if TOKENS_KIND in kinds:
        yield "cache_tokens", "each text's tokens", next(filter(None, tokenizing_sites), None)
    for part in (each for each in cache.parts or () if isinstance(each, CallSites)):
        for site in (part.sites[name] for name, kind in part.kinds.items() if kind in kinds):
            what = "what its collate function makes of each sample"
            yield "cache_collate_calls", what, callsites.place(site.file, site.line)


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
