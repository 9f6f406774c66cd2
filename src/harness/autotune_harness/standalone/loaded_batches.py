"""Keeps the latest batches of the script's DataLoaders, and loads their next ones early."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import dataloader

from .identity_map import IdentityMap
from .nested_tensors import tensors_in
from .wrapped_methods import wrap_in_class

# The batches of two updates are kept, or more while they are this small: until the first update
# it is not known how many a trainer reads ahead.
_SMALL_KEPT_BYTES = 8 << 20
# A tensor from a worker holds a file open.
_MOST_KEPT_TENSORS = 384
# A script may read a second loader beside the training loader.
_KEPT_LOADERS = 2


class LoaderBatches:
    """The batches of one loader's iterator, each as the list of its tensors."""

    def __init__(self, iterator: Any, load: Callable[[Any], Any]) -> None:
        self._iterator, self._load = weakref.ref(iterator), load
        # The batches that the script was given last. A trainer may not have used them yet.
        self.given: deque[list[torch.Tensor]] = deque()
        self._given_bytes = self._given_tensors = 0
        # What the script gets next: each a batch, or the error that loading it has raised.
        self.early: deque[tuple[Any, Exception | None]] = deque()

    def keep(self, batch: Any, needed: int) -> None:
        self.given.append(tensors := tensors_in(batch))
        self._count(tensors, 1)
        while len(self.given) > 1 and (
            (len(self.given) > needed and self._given_bytes > _SMALL_KEPT_BYTES)
            or max(self._given_tensors, len(self.given)) > _MOST_KEPT_TENSORS
        ):
            self.forget(1)

    def forget(self, count: int) -> None:
        for _ in range(count):
            self._count(self.given.popleft(), -1)

    def after_oldest(self) -> Iterator[list[torch.Tensor]]:
        """The batches that follow the oldest one kept, which are loaded as they are asked for."""
        yield from list(self.given)[1:]
        position = 0
        while position < len(self.early) or self._load_early():
            batch, error = self.early[position]
            if error is not None:
                return
            yield tensors_in(batch)
            position += 1

    def _load_early(self) -> bool:
        if (iterator := self._iterator()) is None:
            return False
        try:
            self.early.append((self._load(iterator), None))
        except StopIteration:
            # The error's traceback would keep the iterator, and so its workers, alive.
            self.early.append((None, StopIteration()))
        except Exception as error:
            self.early.append((None, error))
        return True

    def _count(self, tensors: list[torch.Tensor], sign: int) -> None:
        self._given_tensors += sign * len(tensors)
        self._given_bytes += sign * sum(each.numel() * each.element_size() for each in tensors)


class LoaderWatch:
    """The script gets the same batches in the same order, and each error where it did before."""

    def __init__(self) -> None:
        self._batches: IdentityMap[LoaderBatches] = IdentityMap()
        # The loaders that gave a batch most recently, the latest first.
        self.recent: list[LoaderBatches] = []
        self._is_stopped, self._needed = False, 2
        kinds = dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
        self._undoers = [wrap_in_class(kind, "__next__", self._next) for kind in kinds]
        self._undoers.append(wrap_in_class(dataloader._BaseDataLoaderIter, "_reset", self._reset))

    def expect_passes(self, passes: int) -> None:
        """An update may have this many passes."""
        self._needed = max(self._needed, 2 * passes + 2)

    def forget_latest(self) -> None:
        """The latest loader's batches are not for training."""
        for batches in self.recent[:1]:
            batches.forget(len(batches.given))

    def stop(self) -> None:
        """The watch ends once the script has got the batches that were loaded early."""
        self._is_stopped, self.recent = True, []
        if not any(batches.early for _, batches in self._batches.items()):
            while self._undoers:
                self._undoers.pop()()
            self._batches = IdentityMap()

    def _next(self, load: Callable[[Any], Any], iterator: Any) -> Any:
        if (batches := self._batches.get(iterator)) is None:
            batches = self._batches[iterator] = LoaderBatches(iterator, load)
        batch, error = batches.early.popleft() if batches.early else (load(iterator), None)
        if error is not None:
            try:
                raise error
            finally:
                # Otherwise this frame and the error's traceback would keep each other alive.
                del error
        if self._is_stopped:
            self.stop()
            return batch
        if self.recent[:1] != [batches]:
            self.recent = [batches, *(each for each in self.recent if each is not batches)]
            for dropped in self.recent[_KEPT_LOADERS:]:
                dropped.forget(len(dropped.given))
            del self.recent[_KEPT_LOADERS:]
        batches.keep(batch, self._needed)
        return batch

    def _reset(self, reset: Callable[..., None], iterator: Any, *args: Any, **kwargs: Any) -> None:
        """Persistent workers use one iterator for all epochs."""
        if (batches := self._batches.pop(iterator)) in self.recent:
            self.recent.remove(batches)
        reset(iterator, *args, **kwargs)
