"""Trains at another image size, by scaling the resizes and crops of every loader by one factor.

It knows torchvision's transforms of either version, and their subclasses. A transform is scaled
once, when a loader that uses it starts an epoch.
"""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Iterator
from typing import Any

from torch.utils.data import dataloader, get_worker_info

from .transform_search import inner_steps, loading_objects, torchvision_name

# By class, the attributes that are lengths in pixels.
RESIZES = {
    "Resize": ("size", "max_size"),
    "RandomResizedCrop": ("size",),
    "RandomResize": ("min_size", "max_size"),
    "RandomShortestSize": ("min_size", "max_size"),
    "ScaleJitter": ("target_size",),
    "ImageClassification": ("resize_size", "crop_size"),
    "SemanticSegmentation": ("resize_size",),
}
CROPS = {
    "CenterCrop": ("size",),
    "RandomCrop": ("size", "padding"),
    "FiveCrop": ("size",),
    "TenCrop": ("size",),
    "Pad": ("padding",),
}
_PIXEL_FIELDS = RESIZES | CROPS
# Notes the scales that a transform has had, and the lengths that it was left with. As an attribute
# it goes along with a copy, which must not be scaled again.
_SCALED = "_autotune_sizes"


def set_image_size(size: int, instead_of: int) -> None:
    """From now on, every loader's pictures are `size / instead_of` times as high and as wide."""
    scale = ImageScale(size, instead_of)

    def resizing(original: Any) -> Any:
        @functools.wraps(original)
        def start(iterator: Any, loader: Any) -> None:
            scale.start_epoch(original, iterator, loader)

        return start

    kinds: Any = dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
    for kind in kinds:
        kind.__init__ = resizing(kind.__init__)


def sizing_class(transform: Any) -> str | None:
    """The name in `RESIZES` or `CROPS` of a transform's class, or of one that it derives from."""
    names = map(torchvision_name, type(transform).__mro__)
    return next((name for name in names if name in _PIXEL_FIELDS), None)


class ImageScale:
    def __init__(self, size: int, instead_of: int) -> None:
        self.size, self.instead_of = size, instead_of
        self._originals: list[tuple[Any, dict[str, Any]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.size, self.instead_of)

    def scaled(self, length: Any) -> Any:
        """A length in pixels, or a sequence of them."""
        if not length:
            return length
        if hasattr(length, "__len__"):
            return (tuple if isinstance(length, tuple) else list)(map(self.scaled, length))
        return max(1, int(length * self.size + self.instead_of // 2) // self.instead_of)

    def start_epoch(self, start: Any, iterator: Any, /, loader: Any) -> None:
        """`start` is the constructor of torch's iterator."""
        self.apply(loader.dataset, loader.collate_fn)
        own_init, context = loader.worker_init_fn, loader.multiprocessing_context or multiprocessing
        if loader.num_workers > 0 and context.get_start_method() != "fork":
            # A spawned worker imports the script again, and so has global transforms of its own.
            loader.worker_init_fn = functools.partial(
                _scale_in_worker, self, loader.collate_fn, own_init
            )
        try:
            start(iterator, loader)
        finally:
            loader.worker_init_fn = own_init

    def apply(self, *roots: Any) -> None:
        """Scales the transforms that these data sets and functions use."""
        key = self.size, self.instead_of
        for transform in self.transforms(*roots):
            fields = vars(transform)
            own = {name: fields.get(name) for name in _PIXEL_FIELDS[str(sizing_class(transform))]}
            scales, left = fields.get(_SCALED, ((), None))
            # A script that resizes progressively assigns new lengths, which no scale has had.
            scales = scales if left == own else ()
            if key not in scales:
                self._originals.append((transform, {**own, _SCALED: fields.get(_SCALED)}))
                new = {name: self.scaled(length) for name, length in own.items()}
                fields.update(new, **{_SCALED: ((*scales, key), new)})

    def undo(self) -> None:
        while self._originals:
            transform, fields = self._originals.pop()
            vars(transform).update(fields)
            if fields[_SCALED] is None:
                del vars(transform)[_SCALED]

    def transforms(self, *roots: Any) -> list[Any]:
        """The transforms whose lengths follow the image size. A crop that comes before the first
        resize picks a part of the file's picture, and so stays as it is."""
        follows: dict[int, tuple[Any, bool]] = {}
        for value in loading_objects(*roots):
            steps = [step for step in _in_order(value) if sizing_class(step)]
            resizes = [place for place, step in enumerate(steps) if sizing_class(step) in RESIZES]
            for place, step in enumerate(steps):
                verdict = place >= resizes[0] if resizes else self._crops_to_image_size(step)
                follows.setdefault(id(step), (step, verdict))
        return [step for step, verdict in follows.values() if verdict]

    def _crops_to_image_size(self, crop: Any) -> bool:
        return _SCALED in vars(crop) or min(vars(crop).get("size") or [0]) == self.instead_of


def _in_order(transform: Any) -> Iterator[Any]:
    yield transform
    for step in inner_steps(transform):
        yield from _in_order(step)


def _scale_in_worker(scale: ImageScale, collate_fn: Any, own_init: Any, worker_id: int) -> None:
    worker: Any = get_worker_info()
    scale.apply(worker.dataset, collate_fn)
    if own_init is not None:
        own_init(worker_id)
