"""Works out from its first samples how large a cache will be, and how much of the data it holds."""

from __future__ import annotations

from typing import Any


def needed_bytes(store: Any) -> int:
    """The size with all samples in it, if the others are as large as the stored ones."""
    each = (store.size_bytes - store.table_bytes) / (store.samples + store.replaced)
    return int(store.table_bytes + round(each * store.length))


def share_that_fits(stores: list[Any]) -> float:
    """For the stores of one data set, which share their room."""
    tables = sum(each.table_bytes for each in stores)
    has_run_out = any(each.size_bytes >= each.room_bytes for each in stores)
    taken = sum(each.size_bytes for each in stores)
    room = taken if has_run_out else min(each.room_bytes for each in stores)
    needed = sum(map(needed_bytes, stores))
    return float((room - tables) / (needed - tables)) if needed > room else 1.0
