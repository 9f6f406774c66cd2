"""Makes a burst a fair sample of a job whose batches differ in size, as padded ones do."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any

from ..datasets import batch_sizes
from ..datasets.batch_sizes import BatchSizes
from .loaders import Loaders
from .tracked_loader import TrackedLoader

# An epoch's first batches keep their place, so that their losses can always be compared.
_KEPT_BATCHES = 4
# Until the training loader is known, this many loaders are measured.
_MOST_LOADERS = 4
# Batches that no backward pass has used are forgotten beyond this many.
_MOST_UNUSED = 256
# The sizes by loader and batch size. All the blocks of a process share them, so that they agree.
_MEASURED: dict[tuple[str, Any], BatchSizes | None] = {}


class UnequalBatches:
    """Gives the training loader's batches in an order that is spread over the epoch, and notes the
    size of each. `autotune` corrects the rate for what the timed ones lack of the mean size."""

    def __init__(self, loaders: Loaders) -> None:
        self._loaders = loaders
        self._sizes: dict[TrackedLoader, BatchSizes | None] = {}
        # For a loader whose epoch is still to be spread, the batches that it has drawn.
        self._drawn: dict[TrackedLoader, int] = {}
        # The sizes of the batches that were given and not trained on yet. Frameworks read ahead.
        self._unused: dict[TrackedLoader, deque[int]] = {}
        self._was_spread_late = False

    def before_epoch(self, tracked: TrackedLoader, loader: Any) -> None:
        origin, loaders = tracked.origin, self._loaders
        is_unknown = loaders.training is None and loaders.training_key is None
        may_train = is_unknown and len(self._sizes) < _MOST_LOADERS
        if origin and tracked not in self._sizes and (may_train or loaders.is_training(origin)):
            key = origin.key, getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
            if key not in _MEASURED:
                _MEASURED[key] = batch_sizes.measure(loader)
            self._sizes[tracked] = _MEASURED[key]
        if sizes := self._sizes.get(tracked):
            tracked.sample_size = sizes.sample_size
            self._unused[tracked] = deque(maxlen=_MOST_UNUSED)
            if sizes.needs_spreading:
                self._drawn[tracked] = 0

    def before_draw(self, tracked: TrackedLoader, iterator: Any) -> None:
        """The iterator is about to ask its sampler for a batch."""
        drawn = self._drawn.get(tracked)
        if drawn is None or tracked.origin is None or tracked.batches is None:
            return
        if not self._loaders.is_training(tracked.origin):
            self._drawn[tracked] += 1
            return
        del self._drawn[tracked]
        self._was_spread_late |= drawn > _KEPT_BATCHES
        own, kept = iterator._sampler_iter, max(_KEPT_BATCHES - drawn, 0)
        # The last batch stays last, since it may be short.
        count = min(max(tracked.batches - drawn - 1, 0), batch_sizes.MOST_LISTED)
        rest = [list(each) for each in itertools.islice(own, count)]
        moved = [rest[kept + place] for place in batch_sizes.spread(max(len(rest) - kept, 0))]
        iterator._sampler_iter = itertools.chain(rest[:kept], moved, own)

    def is_as_drawn(self, step: int) -> bool:
        """Whether a step, counted from 1, has the batch that it has in other trials."""
        return step <= _KEPT_BATCHES or not self._was_spread_late

    def note_batch(self, tracked: TrackedLoader, batch: Any) -> None:
        if (unused := self._unused.get(tracked)) is not None:
            unused.append(batch_sizes.size_of(batch))

    def take_size(self, tracked: TrackedLoader) -> int:
        """The size of the oldest batch that no backward pass has used yet."""
        unused = self._unused.get(tracked)
        return unused.popleft() if unused else 0
