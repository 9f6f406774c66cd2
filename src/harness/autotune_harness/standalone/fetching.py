"""Lets a fix make the batches of a data set, in every DataLoader that reads that data set.

Neither the loader nor the data set is changed, so both behave as before, and the fix goes along
when a framework such as Lightning or Accelerate builds the loader anew. A forked worker inherits
the fix, and a spawned one unpickles it together with the data set.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from torch.utils.data import IterableDataset, dataloader, default_collate

from .shared_bytes import WORKERS_CAN_SHARE, SharedBytes
from .state import StateReader


class FetchFix:
    """A faster way to a data set's batches. It must not keep the data set alive."""

    name = "the fix"
    # Only one fix can make a loader's batches. Any others enclose that one's work.
    makes_batches = True
    # It wraps the collate function, so it comes before the fixes that enclose a batch's work.
    wraps_collate = False
    # The attributes that a spawned worker receives. It makes the others anew.
    sent: tuple[str, ...] = ("_is_off",)

    def __init__(self) -> None:
        # The training process and its workers all see this byte.
        self._is_off = SharedBytes(1)
        self.why_off: str | None = None
        self.state_reader = StateReader()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), {name: vars(self)[name] for name in self.sent}

    @property
    def is_active(self) -> bool:
        return not self._is_off.view[0]

    def turn_off(self, why: str | None) -> None:
        """From now on the data set is read as it would be without the fix."""
        if self.is_active and why is not None:
            self.why_off = why
            print(f"autotune: {self.name} is off from here on, since {why}", file=sys.stderr)
        self._is_off.view[0] = 1

    def before_workers(self, loader: Any) -> None:
        """Runs in the training process before an epoch, unless its workers are running already."""
        raise NotImplementedError

    def after_unpickling(self, dataset: Any) -> None:
        """Runs in a spawned worker, before its `worker_init_fn`."""

    def adapt(self, fetcher: Any) -> None:
        """Changes the object with which torch makes an epoch's batches, in each process."""
        raise NotImplementedError


# The fixes of this process, by the fix's class and the data set's `id`.
FETCH_FIXES: dict[tuple[type, int], Any] = {}
# Nothing tells when a data set of these types is gone, so it is held until nothing else holds it.
PLAIN_SEQUENCES = (list, tuple, range)
_HELD_SEQUENCES: dict[int, Any] = {}


def fetch_obstacle(loader: Any) -> str | None:
    """Why no fix can make this loader's batches."""
    if not isinstance(loader, dataloader.DataLoader) or isinstance(loader.dataset, IterableDataset):
        return "the loader does not pick samples by their index"
    if loader.batch_sampler is None:
        return "the loader does not join single samples into batches"
    has_own_collate = loader.collate_fn is not default_collate
    is_sequence = type(loader.dataset) in PLAIN_SEQUENCES
    if not (hasattr(loader.dataset, "__weakref__") or (is_sequence and has_own_collate)):
        return "the samples are in memory already"
    if loader.num_workers > 0 and not WORKERS_CAN_SHARE:
        return "this system cannot share memory with the loader's workers"
    return None


def read_samples(dataset: Any, indices: list[Any]) -> Any:
    """Reads as torch does without a fix."""
    read_many = getattr(dataset, "__getitems__", None)
    return read_many(indices) if read_many else [dataset[index] for index in indices]


def dataset_of(source: Any) -> Any:
    return source.dataset if isinstance(source, dataloader.DataLoader) else source


def add_fetch_fix(source: Any, fix: FetchFix) -> None:
    """`source` is a loader or its data set. A data set keeps its first fix of a kind."""
    dataset = dataset_of(source)
    key = type(fix), id(dataset)
    if key in FETCH_FIXES:
        return
    if type(dataset) in PLAIN_SEQUENCES:
        _HELD_SEQUENCES[id(dataset)] = dataset
    elif hasattr(dataset, "__weakref__"):
        weakref.finalize(dataset, FETCH_FIXES.pop, key, None)
    else:
        return
    _hook_into_loaders()
    FETCH_FIXES[key] = fix


def _release_unused_sequences() -> None:
    # A new list in a dictionary has as many references as one that is only held here.
    alone: dict[int, Any] = {0: []}
    for number in list(_HELD_SEQUENCES):
        if sys.getrefcount(_HELD_SEQUENCES[number]) <= sys.getrefcount(alone[0]):
            del _HELD_SEQUENCES[number]
            for key in [each for each in FETCH_FIXES if each[1] == number]:
                del FETCH_FIXES[key]


def _active_fixes(dataset: Any) -> list[FetchFix]:
    fixes = list(FETCH_FIXES.items())
    return [fix for (_, owner), fix in fixes if owner == id(dataset) and fix.is_active]


class _CollateWithFixes:
    """Stands in for an iterator's `collate_fn`, which torch hands to each worker."""

    def __init__(self, collate_fn: Any, dataset: Any) -> None:
        self._collate_fn, self._dataset = collate_fn, dataset

    def __call__(self, samples: Any) -> Any:
        return self._collate_fn(samples)

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_fixes, (self._collate_fn, self._dataset, _active_fixes(self._dataset))


def _receive_fixes(collate_fn: Any, dataset: Any, fixes: list[FetchFix]) -> Any:
    for fix in fixes:
        add_fetch_fix(dataset, fix)
        try:
            fix.after_unpickling(dataset)
        except Exception as error:
            fix.turn_off(f"it could not start in a worker ({error!r})")
    return collate_fn


@functools.cache
def _hook_into_loaders() -> None:
    iterator_class: Any = dataloader._BaseDataLoaderIter
    fetchers: Any = dataloader._DatasetKind
    start_iterator, create_fetcher = iterator_class.__init__, fetchers.create_fetcher

    @functools.wraps(start_iterator)
    def start(iterator: Any, loader: Any) -> None:
        _release_unused_sequences()
        for fix in _active_fixes(loader.dataset):
            try:
                if why := fetch_obstacle(loader):
                    fix.turn_off(why)
                else:
                    fix.before_workers(loader)
            except Exception as error:
                fix.turn_off(f"it could not start ({error!r})")
        start_iterator(iterator, loader)
        if loader.num_workers > 0 and _active_fixes(loader.dataset):
            iterator._collate_fn = _CollateWithFixes(iterator._collate_fn, loader.dataset)

    @functools.wraps(create_fetcher)
    def create(*arguments: Any) -> Any:
        fetcher = create_fetcher(*arguments)
        fixes = sorted(_active_fixes(fetcher.dataset), key=lambda fix: not fix.wraps_collate)
        makers = [fix for fix in fixes if fix.makes_batches]
        for fix in [*makers[:1], *(fix for fix in fixes if not fix.makes_batches)]:
            fix.adapt(fetcher)
        return fetcher

    iterator_class.__init__, fetchers.create_fetcher = start, staticmethod(create)
