"""What the caches have in common: they share one limit, and give way when memory runs short."""

from __future__ import annotations

import os
import time

import torch

from .fetching import FETCH_FIXES, FetchFix
from .free_memory import host_memory
from .sample_store import SampleStore

# Once less than this share of the memory is free, a cache gives back all that it has taken.
_LEAST_FREE_SHARE = 0.05
# A cache with less than this share of the memory has nothing worth giving back.
_LEAST_TAKEN_SHARE = 0.01
_LOOK_AT_MEMORY_EVERY_S = 0.2


def cache_room_bytes(limit_bytes: int | None, taken_bytes: int = 0) -> int:
    """This rank's share of the limit, by default a quarter of the memory, and of half the memory
    that is free. `taken_bytes` are in its other caches."""
    memory, ranks = host_memory(), _local_ranks()
    limit = memory.total_bytes // 4 if limit_bytes is None else limit_bytes
    return max(min(limit // ranks - taken_bytes, memory.free_bytes // 2 // ranks), 0)


def _local_ranks() -> int:
    distributed = torch.distributed
    has_group = distributed.is_available() and distributed.is_initialized()
    given = os.environ.get("LOCAL_WORLD_SIZE")
    return int(given or (distributed.get_world_size() if has_group else 1))


def caches_of(loader: object) -> list[CacheFix]:
    wanted = id(getattr(loader, "dataset", None))
    fixes = list(FETCH_FIXES.items())
    return [fix for (_, owner), fix in fixes if owner == wanted and isinstance(fix, CacheFix)]


class CacheFix(FetchFix):
    sent = (*FetchFix.sent, "store")
    # It has none before its first epoch, or once it is off.
    store: SampleStore

    def __init__(self, limit_bytes: int | None = None) -> None:
        super().__init__()
        self._limit_bytes, self._look_due = limit_bytes, 0.0

    def turn_off(self, why: str | None) -> None:
        super().turn_off(why)
        if store := vars(self).pop("store", None):
            store.release()

    def room_bytes(self) -> int:
        """For a new store, together with the `sibling_stores`."""
        taken = sum(store.size_bytes for store in self._other_stores(of_same_dataset=False))
        return cache_room_bytes(self._limit_bytes, taken)

    def sibling_stores(self) -> list[SampleStore]:
        """Those of the data set's other caches, which fill at the same time."""
        return self._other_stores(of_same_dataset=True)

    def look_at_memory(self) -> None:
        """Call this before each batch. It may turn the cache off."""
        if not self.is_active:
            return
        self.store.sibling_bytes = sum(store.size_bytes for store in self.sibling_stores())
        if time.monotonic() >= self._look_due:
            self._look_due = time.monotonic() + _LOOK_AT_MEMORY_EVERY_S
            total, free = host_memory()
            is_large = self.store.size_bytes * _local_ranks() > _LEAST_TAKEN_SHARE * total
            if is_large and free < _LEAST_FREE_SHARE * total:
                self.turn_off("the job needs its memory")

    def _other_stores(self, of_same_dataset: bool) -> list[SampleStore]:
        fixes = [(owner, fix) for (_, owner), fix in list(FETCH_FIXES.items())]
        own = [owner for owner, fix in fixes if fix is self]
        others = (fix for owner, fix in fixes if (owner in own) == of_same_dataset)
        return [fix.store for fix in others if fix is not self and hasattr(fix, "store")]
