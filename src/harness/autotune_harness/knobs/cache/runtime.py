"""Whether what the data set computes in the same way in every epoch is kept in memory."""

from __future__ import annotations

import os
from typing import Any

from torch.utils.data import default_collate

from ...base import env
from ...protocol.inspection import Waste
from ...standalone import cache_fix
from ...standalone.cached_sites import cache_collate_calls
from ...standalone.cached_tokens import cache_tokens
from ...standalone.sample_cache import cache_samples
from ..fix import copies_of
from ..loader_fix import LoaderFix, Saving
from . import detector
from .size import share_that_fits


def _limit_bytes() -> int | None:
    """The user's own limit, for all ranks together."""
    given = os.environ.get(env.CACHE_BYTES)
    return None if given is None else int(given)


def _caches_of(loader: Any) -> list[Any]:
    return [each for find in copies_of(cache_fix, "caches_of") for each in find(loader)]


def _used_caches(loader: Any) -> list[Any]:
    return [each for each in _caches_of(loader) if hasattr(each, "store") and each.store.samples]


def cached_share(loader: Any) -> float | None:
    """The share of its samples for which the loader's caches have room, once they hold some."""
    stores = [each.store for each in _used_caches(loader)]
    return share_that_fits(stores) if stores else None


def as_in_later_epochs(loader: Any) -> float | None:
    """Lets caches that cannot hold everything act as if they were full, and gives their share of
    hits. `None` if repeating the batches that filled them is already true to the later epochs."""
    if (share := cached_share(loader)) is None:
        return None
    caches = _used_caches(loader)
    for each in caches if share < 1 else ():
        each.store.stop_filling()
    # A result of the collate function may be found only while its batch stays together.
    return share if share < 1 or any(each.wraps_collate for each in caches) else None


class Cache(LoaderFix):
    plain_values = ("none",)
    fixed_value = "memory"

    def check(self, loader: Any) -> Saving:
        return detector.check(loader, _limit_bytes())

    def add_to(self, loader: Any) -> None:
        """A patch has only those that the detector found to be of use. The others do nothing."""
        cache_samples(loader, _limit_bytes())
        if loader.collate_fn is not default_collate:
            cache_collate_calls(cache_tokens(loader, _limit_bytes()), _limit_bytes())

    def fix_of(self, loader: Any) -> Any:
        return max(_caches_of(loader), key=lambda each: each.is_active, default=None)

    def detect(self, waits_for_data: bool) -> Waste | None:
        if waste := super().detect(waits_for_data):
            waste.limit_bytes = cache_fix.cache_room_bytes(_limit_bytes())
        return waste

    def evidence(self) -> Any:
        return {"limit_bytes": _limit_bytes(), "calls": self.saving and self.saving.calls}
