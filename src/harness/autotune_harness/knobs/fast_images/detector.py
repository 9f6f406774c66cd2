"""Reads a few batches with and without the faster image pipeline, to find what it would save and
whether it adds more than rounding."""

from __future__ import annotations

import contextlib
import io
from time import perf_counter, process_time
from typing import Any

from ...datasets.forking import become_worker
from ...standalone.dataset_watch import DatasetWatch
from ...standalone.fast_images import FastImages
from ...standalone.fast_resize import LARGER_DECODE_MARGIN
from ...standalone.fetching import read_samples
from ...standalone.pending_floats import keep_pending_in_loaders
from ...standalone.picture_hooks import PictureHooks
from ...standalone.state import StateReader
from ..loader_fix import Saving, some_indices
from .difference import Difference

# Mixup needs an even number of samples.
_BATCH_SIZE, _FEWEST_BATCHES, _MOST_BATCHES, _ENOUGH_S = 2, 2, 16, 0.15
# For each thing that the hooks can do, what the script does in its place.
_NEEDLESS_WORK = {
    "reduce": "decodes large JPEGs in full only to shrink them",
    "resize": "resizes its pictures with Pillow",
    "convert": "converts each picture to floats by itself",
}


def check(loader: Any) -> Saving:
    """Changes the data set and the process, so it must run in a fork."""
    become_worker(loader, 0, 1)
    reader, indices = _Reader(loader), some_indices(loader.dataset, _BATCH_SIZE * _MOST_BATCHES)
    batches = [indices[at : at + _BATCH_SIZE] for at in range(0, len(indices), _BATCH_SIZE)]
    # The result says why the fix has turned itself off.
    with contextlib.redirect_stderr(io.StringIO()):
        # The first batch pays for imports.
        reader.quickly(batches[0])
        if reader.done.isdisjoint(_NEEDLESS_WORK):
            return Saving(reader.fix.why_off)
        saved_s, harm = _compare(reader, loader.dataset, batches)
    *others, last = (words for key, words in _NEEDLESS_WORK.items() if key in reader.done)
    description = f"{', '.join(others)}, and {last}" if others else last
    return Saving(reader.fix.why_off or harm, saved_s, description)


class _Reader:
    def __init__(self, loader: Any) -> None:
        self._loader, self.fix = loader, FastImages()
        # Here the pictures are compared at the end of the pipeline, and not after each resize.
        # They get the larger margin, since the fix changes to it for finely patterned pictures.
        self._hooks = PictureHooks(lambda *_: None, lambda: LARGER_DECODE_MARGIN, loader.collate_fn)
        self.done: set[str] = set()
        keep_pending_in_loaders()

    def plainly(self, indices: list[int]) -> Any:
        return self._loader.collate_fn(read_samples(self._loader.dataset, indices))

    def quickly(self, indices: list[int]) -> Any:
        batch = self.fix.fetch(self._hooks, self.plainly, indices)
        self.done |= self._hooks.done
        return batch


def _compare(reader: _Reader, dataset: Any, batches: list[list[int]]) -> tuple[float, str | None]:
    """The CPU time saved for one sample, and how the batches differ by more than rounding."""
    watch = DatasetWatch(dataset, StateReader(), {})
    watch.changes()
    began, saved_s, samples, difference = perf_counter(), 0.0, 0, Difference()
    for number, indices in enumerate(batches, 1):
        with watch.generators.rewinding():
            plain, plain_s = _timed(reader.plainly, indices)
        if number == 1:
            # A data set may draw from a generator that cannot be rewound. Its batches are then
            # left to the fix's own comparisons, and to the proof.
            with watch.generators.rewinding():
                repeats = Difference().add(plain, reader.plainly(indices)).is_none
        quick, quick_s = _timed(reader.quickly, indices)
        if repeats:
            difference.add(plain, quick)
        saved_s, samples = saved_s + plain_s - quick_s, samples + len(indices)
        if number >= _FEWEST_BATCHES and perf_counter() - began > _ENOUGH_S:
            break
    return max(saved_s / samples, 0.0), difference.harm()


def _timed(read: Any, indices: list[int]) -> tuple[Any, float]:
    began = process_time()
    return read(indices), process_time() - began
