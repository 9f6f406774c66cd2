"""Whether what the data set computes in the same way in every epoch is kept in memory."""

from __future__ import annotations

import os
from typing import Any

from ...base import env
from ...protocol.inspection import Waste
from ...standalone import sample_cache
from ...standalone.sample_store import cache_room_bytes
from ..fix import copies_of
from ..loader_fix import LoaderFix, Saving
from . import detector


def _limit_bytes() -> int | None:
    """The user's own limit, for all ranks together."""
    given = os.environ.get(env.CACHE_BYTES)
    return None if given is None else int(given)


def _cache_of(loader: Any) -> Any:
    found = (find(loader) for find in copies_of(sample_cache, "cache_of"))
    return next(filter(None, found), None)


def cached_share(loader: Any) -> float | None:
    """The share of its samples for which the loader's cache has room, once it holds some."""
    store = getattr(_cache_of(loader), "store", None)
    return store.share_that_fits if store and (store.samples or store.collated) else None


def as_in_later_epochs(loader: Any) -> float | None:
    """Lets a cache that cannot hold everything act as if it were full, and gives its share of hits.
    `None` if repeating the batches that filled it is already true to the later epochs."""
    if (share := cached_share(loader)) is None:
        return None
    store = _cache_of(loader).store
    if share < 1:
        store.stop_filling()
    # A result of the collate function may be found only while its batch stays together.
    return share if share < 1 or store.collated else None


class Cache(LoaderFix):
    plain_values = ("none",)
    fixed_value = "memory"

    def check(self, loader: Any) -> Saving:
        return detector.check(loader, _limit_bytes())

    def add_to(self, loader: Any) -> None:
        sample_cache.cache_samples(loader, _limit_bytes())

    def fix_of(self, loader: Any) -> Any:
        return _cache_of(loader)

    def detect(self, waits_for_data: bool) -> Waste | None:
        if waste := super().detect(waits_for_data):
            waste.limit_bytes = cache_room_bytes(_limit_bytes())
        return waste

    def evidence(self) -> Any:
        return _limit_bytes()
