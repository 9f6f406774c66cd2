"""In a real run, keeps the workers that autotune added from changing the data.

A burst cannot see what a script first does in a late epoch.
"""

from __future__ import annotations

import sys
from collections import deque
from time import perf_counter
from typing import Any

from torch.utils.data import DataLoader, _DatasetKind, dataloader

from ..base import guard, log
from ..base.identity_map import IdentityMap
from ..base.patches import Call, Patches
from ..datasets.reading import Reading
from ..datasets.watch import BETWEEN_EPOCHS, BETWEEN_STEPS, ScriptChanges, fork_hazards
from ..datasets.worker_reads import reads_stream
from ..loop.loaders import Loaders
from ..protocol.data_check import Hazard
from ..standalone.state import StateReader

# Within an epoch, the time between two looks is at least this, and this multiple of a look's cost.
_LOOK_EVERY_S, _PERIOD_OVER_COST = 0.05, 200
# The loader's attribute, and the argument of `sys.getrefcount`.
_REFERENCES_TO_AN_IDLE_ITERATOR = 2


class WorkerGuard:
    """`changed_by_reading` is from the sweep's data check, and `None` if it had none."""

    def __init__(
        self, loaders: Loaders, changed_by_reading: list[str] | None, patches: Patches
    ) -> None:
        self._loaders, self._changed_by_reading = loaders, changed_by_reading
        self._patches, self._reader = patches, StateReader()
        self._changes: IdentityMap[ScriptChanges] = IdentityMap()
        # The training loader, if it has workers that the script did not ask for.
        self._watched: Any = None
        self._due = 0.0
        # Loads the rest of an epoch in this process, once the workers are dropped.
        self._fetcher: Any = None
        self._restarted = self._just_looked = False
        workers = dataloader._MultiProcessingDataLoaderIter
        patches.call_before(DataLoader, "__iter__", self._before_iterator)
        patches.call_before(workers, "_reset", self._before_epoch)
        patches.wrap(workers, "_next_index", _note_indices)

    def checked(self, iterator: Any, batch: Any) -> Any:
        """The batch to give the script in place of this one."""
        pending = getattr(iterator, "_autotune_indices", None)
        if not pending:
            return batch
        indices = pending.popleft()
        if self._watched is not None and perf_counter() >= self._due:
            guard.run(self._look)
        return batch if self._fetcher is None else self._fetcher.fetch(indices)

    def _before_iterator(self, loader: Any) -> None:
        own = self._loaders.own_options(loader)
        persists = loader.persistent_workers and own.get("persistent_workers") is False
        if not (persists or self._has_added_workers(loader)):
            return
        found, self._just_looked = self._since_last_epoch(loader), True
        if not persists or loader._iterator is None:
            return
        if _is_in_use(loader):
            # torch would rewind the epoch that is running. It keeps its workers instead.
            loader._iterator = None
        elif found:
            self._restart_workers(loader, found)

    def _before_epoch(self, iterator: Any, loader: Any, *_: Any) -> None:
        if self._has_added_workers(loader):
            self._watched, iterator._autotune_indices = loader, deque()
            # A framework's own loader does not go through `DataLoader.__iter__`.
            if not self._just_looked:
                self._since_last_epoch(loader)
        self._just_looked = False

    def _has_added_workers(self, loader: Any) -> bool:
        origin, own = self._loaders.origin(loader), self._loaders.own_options(loader)
        added = loader.num_workers > 0 and own.get("num_workers") == 0
        return added and origin is not None and self._loaders.is_training(origin)

    def _since_last_epoch(self, loader: Any) -> Hazard | None:
        if self._changed_by_reading is None:
            self._changed_by_reading = self._check_reading(loader).changed
        changes = self._changes.get(loader)
        if changes is None:
            ignored = set(self._changed_by_reading)
            self._changes[loader] = ScriptChanges(loader, self._reader, ignored)
            return None
        found = changes.since_last(loader, BETWEEN_EPOCHS)
        if changes.appeared:
            changes.appeared.clear()
            self._check_reading(loader)
        return found

    def _check_reading(self, loader: Any) -> Reading:
        reading = Reading(loader, self._reader)
        if (hazards := fork_hazards(reading)) and self._has_added_workers(loader):
            self._drop_workers(f"workers would share or repeat {_describe(hazards[0])}", "here")
        return reading

    def _restart_workers(self, loader: Any, found: Hazard) -> None:
        iterator, loader._iterator = loader._iterator, None
        iterator._shutdown_workers()
        if not self._restarted:
            self._restarted = True
            log.say(
                f"the script has changed {_describe(found)} between epochs, which persistent "
                "workers would miss, so they are restarted after each such change"
            )

    def _look(self) -> None:
        loader, began = self._watched, perf_counter()
        changes = self._changes.get(loader)
        found = changes.since_last(loader, BETWEEN_STEPS) if changes else None
        now = perf_counter()
        self._due = now + max(_LOOK_EVERY_S, _PERIOD_OVER_COST * (now - began))
        if found is None:
            return
        why = f"the script has changed {_describe(found)} between steps, which workers would miss"
        self._drop_workers(why, "the next epoch" if reads_stream(loader) else "here")
        if not reads_stream(loader):
            self._fetcher = _DatasetKind.create_fetcher(
                _DatasetKind.Map, loader.dataset, loader._auto_collation, loader.collate_fn, False
            )

    def _drop_workers(self, why: str, when: str) -> None:
        log.say(f"{why}, so num_workers is 0 from {when} on")
        self._watched = None
        self._loaders.override(
            lambda _, origin: self._loaders.is_training(origin), {"num_workers": 0}, self._patches
        )


def _is_in_use(loader: Any) -> bool:
    """Whether the script still holds the loader's iterator, and that has batches left."""
    is_held = sys.getrefcount(loader._iterator) > _REFERENCES_TO_AN_IDLE_ITERATOR
    return is_held and bool(loader._iterator._rcvd_idx < loader._iterator._send_idx)


def _note_indices(original: Call, iterator: Any) -> Any:
    indices = original(iterator)
    if (pending := getattr(iterator, "_autotune_indices", None)) is not None:
        pending.append(indices)
    return indices


def _describe(found: Hazard) -> str:
    what = f"`{found.state}`" if found.state else "the data set's state"
    return what + (f" (read at {found.site})" if found.site else "")
