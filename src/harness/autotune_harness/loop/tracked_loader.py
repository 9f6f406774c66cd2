"""Reads one loader's live iterator: its settings, its queue and the samples in each batch."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import torch

from ..base.monkey_patches import Call
from ..frameworks import known
from ..protocol.trial import LoaderShape
from ..pytorch import ranks, tensors
from .loader_options import samplers
from .loaders import Origin, length


class TrackedLoader:
    """The iterators of one loader, over all its epochs. It reads nothing, and takes each batch for
    one sample. That suits a real run, since even asking for a length runs the script's code."""

    def __init__(self, origin: Origin | None) -> None:
        self.origin = origin
        # The DataLoader, or a framework's stand-in for one, of the latest epoch.
        self.loader: Any = None
        self.streams = False
        # The number of batches in an epoch.
        self.batches: int | None = None
        self.workers = 0
        # The next two options are set only where there are workers.
        self.prefetch_factor: int | None = None
        self.persistent_workers = False
        self.pins_memory = False
        self.batch_size: int | None = None
        self.batch_bytes: int | None = None
        # Where batches differ in size, the mean size of a sample.
        self.sample_size: float | None = None

    def before_epoch(self, loader: Any, iterator: Any) -> None:
        """An epoch's iterator is about to be made."""

    def epoch_began(self, iterator: Any) -> None:
        """The epoch's iterator has been made."""

    def count(self, iterator: Any, batch: Any) -> int:
        """The samples in the batch that has just been returned."""
        return 1

    def queued(self, iterator: Any) -> int | None:
        """Batches that are loaded and not yet taken."""
        return None

    def shape(self, accumulation: int) -> LoaderShape | None:
        """Gives `None` if the loader's samples cannot be counted."""
        return None

    def has_more(self, iterator: Any) -> bool:
        """Whether the epoch is known to have another batch."""
        return not self.streams and iterator._num_yielded < (self.batches or 0)


class CountedLoader(TrackedLoader):
    """A trial's loader, whose settings, queue and samples are all read."""

    def __init__(self, origin: Origin | None, told_size: int | None) -> None:
        """`told_size` is the batch size that the command has given the script."""
        super().__init__(origin)
        self._told_size = told_size
        self._countable = True
        self._first_rows: int | None = None
        self._told_size_shown = False

    def before_epoch(self, loader: Any, iterator: Any) -> None:
        self.loader = loader
        # The sizes of the batches that this iterator has yet to return.
        iterator._autotune_sizes = deque()
        self._collates = bool(loader._auto_collation)
        self.streams = loader._dataset_kind == torch.utils.data._DatasetKind.Iterable
        self.batches = length(loader._index_sampler)
        self._samples = None if self.streams else length(loader.dataset)
        if self.streams and self._collates and (total := length(loader.dataset)) is not None:
            self._samples, self.batches = total, math.ceil(total / loader.batch_sampler.batch_size)
        if (owner := known.owner_of(loader)) is not None:
            self._samples, self.batches = length(owner.dataset), length(owner)

    def epoch_began(self, iterator: Any) -> None:
        self.workers, self.pins_memory = iterator._num_workers, bool(iterator._pin_memory)
        self.prefetch_factor = iterator._prefetch_factor if self.workers else None
        self.persistent_workers = bool(self.workers and iterator._persistent_workers)
        sizes = (getattr(each, "batch_size", None) for each in samplers(iterator._index_sampler))
        self.batch_size = next((size for size in sizes if isinstance(size, int)), self.batch_size)

    def on_indices(self, iterator: Any, indices: Any) -> bool:
        """The sampler has given the indices of a batch. Says whether they are a list."""
        listed = hasattr(indices, "__len__") and (self._collates or isinstance(indices, list))
        iterator._autotune_sizes.append(len(indices) if listed else None)
        return listed

    def count(self, iterator: Any, batch: Any) -> int:
        sizes = iterator._autotune_sizes
        size: int | None = sizes.popleft() if sizes else None
        if self.batch_bytes is None:
            self.batch_bytes = sum(each.nbytes for each in tensors.dense(batch))
            self._first_rows = _rows(batch)
            self._told_size_shown = any(
                self._told_size in each.shape[:2] for each in tensors.dense(batch)
            )
        if size is None and self._told_size not in (None, self._first_rows):
            # The first dimension is something else, such as time.
            self._countable = self._told_size_shown
            size = (self._countable and self._told_size) or 1
        elif size is None:
            self._countable = self._first_rows is not None
            size = (self._countable and _rows(batch)) or 1
        elif self.streams and self._first_rows == size:
            # A stream's indices do not show a short last batch. The first dimension does, unless
            # it is a padded length.
            size = min(_rows(batch) or size, size)
        self.batch_size = self.batch_size or size
        return size

    def queued(self, iterator: Any) -> int | None:
        if iterator._num_workers == 0:
            return None
        queues = {iterator._data_queue, iterator._worker_result_queue}
        try:
            waiting = sum(queue.qsize() for queue in queues)
        except (NotImplementedError, OSError, ValueError):
            return None
        return max(0, int(waiting + len(iterator._task_info) - iterator._tasks_outstanding))

    def shape(self, accumulation: int) -> LoaderShape | None:
        if not self._countable:
            return None
        samples = self._samples
        if ranks.count() > 1 and samples and self.batches:
            # A sampler may give this rank only its share of the dataset.
            samples = min(samples, self.batches * (self.batch_size or 1))
        return LoaderShape(
            wave=math.lcm(max(self.workers, 1), accumulation),
            accumulation=accumulation,
            queue=self.workers * (self.prefetch_factor or 0),
            batches_per_epoch=self.batches,
            samples_per_epoch=samples,
            batch_bytes=self.batch_bytes,
            streams=self.streams and known.owner_of(self.loader) is None,
            sample_size=self.sample_size,
        )


class AnnouncingLoader(CountedLoader):
    """Says when an epoch begins, at the moment at which its iterator is known but not started."""

    def __init__(self, origin: Origin | None, told_size: int | None, on_epoch: Call) -> None:
        super().__init__(origin, told_size)
        self._on_epoch = on_epoch

    def before_epoch(self, loader: Any, iterator: Any) -> None:
        super().before_epoch(loader, iterator)
        self._on_epoch(self, loader, iterator)


def _rows(batch: Any) -> int | None:
    """The first dimension, if all the batch's tensors agree on it."""
    rows = {each.shape[0] for each in tensors.dense(batch) if each.dim() > 0}
    return rows.pop() if len(rows) == 1 else None
