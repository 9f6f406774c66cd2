"""Makes a DataLoader's pictures with less work: the same crops and flips, and the same pixels up to
rounding. Indexing a data set directly is not affected.

A large JPEG is decoded at a reduced scale where it is shrunk anyway, torch's resizer stands in for
Pillow's, and pictures stay bytes until a whole batch is converted. Now and then a picture is
compared with Pillow's own, and if they are too far apart the loader goes back to that.
"""

from __future__ import annotations

import copy
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from .fast_resize import LARGER_DECODE_MARGIN, USUAL_DECODE_MARGIN, squared_error
from .fetching import FETCH_FIXES, FetchFix, add_fetch_fix, fetch_obstacle
from .generators import SavedGenerators
from .nested_tensors import convert_tensors
from .pending_floats import for_training, keep_pending_in_loaders
from .picture_hooks import PictureHooks
from .shared_bytes import SharedBytes

# The most by which resized pictures may differ from Pillow's: the RMS, in levels out of 255.
_MOST_PIXEL_ERROR = 3.0
# Once a picture differs by more than this, all later JPEGs are decoded with the larger margin.
_PIXEL_ERROR_FOR_LARGER_MARGIN = 2.0
# One finely patterned photo is no reason to stop, so that error is a moving average.
_WEIGHT_OF_A_PICTURE = 0.2
# Comparing pictures takes one part in so many of the time.
_COMPARISON_PERIOD_OVER_COST = 200
# Indices into the numbers that all workers share about those comparisons.
_COMPARISON_DUE_AT, _MEAN_SQUARED_ERROR, _NEEDS_LARGER_MARGIN = range(3)
# The hooks are the whole process's, so one thread at a time has them.
_HOOKS_IN_USE = threading.Lock()


@functools.cache
def speed_up_images() -> None:
    """Applies to every DataLoader of this process that picks its samples by index."""
    loader_class: Any = DataLoader
    start_epoch = loader_class._get_iterator

    @functools.wraps(start_epoch)
    def start(loader: Any) -> Any:
        add_fast_images(loader)
        return start_epoch(loader)

    loader_class._get_iterator = start


def add_fast_images(loader: Any) -> None:
    if fetch_obstacle(loader) is None and fast_images_of(loader) is None:
        add_fetch_fix(loader, FastImages())


def fast_images_of(loader: Any) -> FastImages | None:
    return FETCH_FIXES.get((FastImages, id(getattr(loader, "dataset", None))))


class FastImages(FetchFix):
    name = "the faster image pipeline"
    sent = (*FetchFix.sent, "_comparisons")
    makes_batches = False

    def __init__(self) -> None:
        super().__init__()
        self._comparisons = SharedBytes(24)
        # Other batches, which may hold long lists, are not searched for pending floats.
        self._defers_floats = False

    def before_workers(self, loader: Any) -> None:
        """There is nothing to prepare, since nothing is kept from one batch to the next."""

    def adapt(self, fetcher: Any) -> None:
        keep_pending_in_loaders()
        hooks = PictureHooks(self.compare_when_due, self.decode_margin, fetcher.collate_fn)
        # A fetcher that referred to itself would keep its data set alive until the next collection.
        fetcher.fetch = functools.partial(self.fetch, hooks, copy.copy(fetcher).fetch)

    def fetch(self, hooks: PictureHooks, fetch_plainly: Callable[[Any], Any], indices: Any) -> Any:
        """A batch that fails is read again without the hooks. The script then meets a bad file at
        the line where it is prepared for one."""
        if not self.is_active or not _HOOKS_IN_USE.acquire(blocking=False):
            return fetch_plainly(indices)
        generators, failure = SavedGenerators(), None
        try:
            with hooks.installed():
                batch = fetch_plainly(indices)
                self._defers_floats |= "convert" in hooks.done
                if self._defers_floats and get_worker_info() is None:
                    batch = convert_tensors(batch, for_training)
            if not hooks.has_bad_file:
                return batch
        except Exception as error:
            if not (hooks.done or hooks.has_bad_file):
                raise
            failure = repr(error)
        finally:
            _HOOKS_IN_USE.release()
        generators.restore()
        batch = fetch_plainly(indices)
        if not hooks.has_bad_file:
            self.turn_off(f"a batch failed with it ({failure})")
        return batch

    def decode_margin(self) -> float:
        figures = self._comparisons.view.cast("d")
        return LARGER_DECODE_MARGIN if figures[_NEEDS_LARGER_MARGIN] else USUAL_DECODE_MARGIN

    def compare_when_due(self, quickly: Callable[[], Any], exactly: Callable[[], Any]) -> None:
        began, figures = time.monotonic(), self._comparisons.view.cast("d")
        if began < figures[_COMPARISON_DUE_AT]:
            return
        # Other workers need not compare in the meantime.
        figures[_COMPARISON_DUE_AT] = began + 1
        error = squared_error(quickly(), exact := exactly())
        if error > _PIXEL_ERROR_FOR_LARGER_MARGIN**2 and not figures[_NEEDS_LARGER_MARGIN]:
            figures[_NEEDS_LARGER_MARGIN] = 1
            error = squared_error(quickly(), exact)
        figures[_MEAN_SQUARED_ERROR] += _WEIGHT_OF_A_PICTURE * (
            error - figures[_MEAN_SQUARED_ERROR]
        )
        figures[_COMPARISON_DUE_AT] = began + _COMPARISON_PERIOD_OVER_COST * (
            time.monotonic() - began
        )
        if figures[_MEAN_SQUARED_ERROR] > _MOST_PIXEL_ERROR**2:
            self.turn_off("its pictures differ from Pillow's by more than rounding")
