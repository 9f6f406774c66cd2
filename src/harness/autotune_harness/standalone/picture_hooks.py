"""Replaces a few functions of Pillow and torchvision with faster ones, while one batch is read.

The script's transforms are not changed. They draw the same random numbers and make the same calls,
and one that needs a picture's pixels gets them.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import default_collate

from .fast_resize import jpeg_reduction, resize_before_tensor, resize_quickly
from .lazy_pictures import (
    MIRROR,
    Jpeg,
    PictureView,
    lazy_image,
    pillow,
    view_of,
    view_of_large_jpeg,
)
from .pending_floats import Operation, PendingFloats, normalized

# Pillow's default filter.
_BICUBIC = 3
# How each version of torchvision scales bytes to the range from 0 to 1.
_SCALING_V1: Operation = ("div", (255,))
_SCALING_V2: Operation = ("mul", (1 / 255,))


class PictureHooks:
    """Each hook gives its result, or `None` to leave the call to the library.

    `check` is told of each resize, with a function that does it quickly and one that does it as
    Pillow would. `margin` gives the current margin for `jpeg_reduction`. `collate_fn` is the
    loader's."""

    def __init__(
        self, check: Callable[[Any, Any], None], margin: Callable[[], float], collate_fn: Any
    ) -> None:
        self._margin = margin
        self._check, self._stacks_samples = check, collate_fn is default_collate
        self._thread: int | None = None
        # What the hooks have done since they were last installed: `resize`, `convert`, `reduce`
        # for a JPEG at a reduced scale, `unwrap` for a `tv_tensors.Image` that has become a plain
        # tensor, and `defer` for any work that was put off.
        self.done: set[str] = set()
        # A file has failed to decode, and later than it would have without the hooks.
        self.has_bad_file = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Other threads get the libraries' own functions."""
        self.done, self.has_bad_file = set(), False
        with contextlib.ExitStack() as restoring:
            for holder, name, hook in self._hooks():
                if own := vars(holder).get(name):
                    restoring.callback(setattr, holder, name, own)
                else:
                    restoring.callback(delattr, holder, name)
                setattr(holder, name, self._with_hook(getattr(holder, name), hook))
            self._thread = threading.get_ident()
            restoring.callback(setattr, self, "_thread", None)
            yield

    def _hooks(self) -> Iterator[tuple[Any, str, Any]]:
        # Pillow keeps an image's mode in `_mode` from version 10.1 on.
        if pillow() and "numpy" in sys.modules and isinstance(pillow().Image.mode, property):
            image = pillow().Image
            yield image, "__setstate__", self._unpickle
            yield image, "copy", self._convert
            yield image, "convert", self._convert
            yield image, "crop", self._crop
            yield image, "transpose", self._transpose
            yield image, "resize", self._resize
        if v1 := sys.modules.get("torchvision.transforms.functional"):
            yield v1, "to_tensor", self._to_tensor
            yield v1, "normalize", normalized
            yield v1, "convert_image_dtype", self._convert_image_dtype
            yield sys.modules["torchvision.transforms"].Compose, "__call__", self._compose
        if v2 := sys.modules.get("torchvision.transforms.v2"):
            yield v2.ToDtype, "forward", self._to_dtype
            yield v2.ConvertImageDtype, "forward", self._to_dtype
            yield v2.Compose, "forward", self._compose
            yield v2.Transform, "_needs_transform_list", self._refuse_lost_class

    def _with_hook(self, original: Any, hook: Any) -> Any:
        @functools.wraps(original)
        def call(*args: Any, **options: Any) -> Any:
            applies = args and threading.get_ident() == self._thread
            if applies and (result := hook(*args, **options)) is not None:
                self.done.add("defer")
                return result
            return original(*args, **options)

        # The sample cache may still run the steps of a `Compose` one by one.
        vars(call)["keeps_steps"] = True
        return call

    def _view(self, image: Any) -> PictureView | None:
        return view_of(image) or view_of_large_jpeg(image, self._note_bad_file)

    def _note_bad_file(self) -> None:
        self.has_bad_file = True

    def _unpickle(self, image: Any, state: Any) -> Any:
        """A picture from a cache is cropped straight out of the cached bytes."""
        info, mode, (width, height), _, content = state[:5]
        if type(image) is not pillow().Image or mode != "RGB" or not content:
            return None
        array = sys.modules["numpy"].frombuffer(content, "uint8").reshape(height, width, 3)
        return lazy_image(PictureView.of_array(array), mode, info, image)

    def _convert(self, image: Any, mode: Any = None, *more: Any, **options: Any) -> Any:
        mode = mode or image.mode
        if more or options or mode not in ("RGB", "L") or not (view := self._view(image)):
            return None
        if mode != image.mode:
            if not isinstance(view.source, Jpeg):
                return None
            view = view._replace(source=view.source.converted(mode))
        return lazy_image(view, mode, image.info)

    def _crop(self, image: Any, box: Any = None) -> Any:
        if not _are_whole_numbers(box, 4):
            return None
        is_inside = 0 <= box[0] < box[2] <= image.width and 0 <= box[1] < box[3] <= image.height
        view = self._view(image) if is_inside else None
        return view and lazy_image(view.cropped(box), image.mode, image.info)

    def _transpose(self, image: Any, method: Any) -> Any:
        if method != MIRROR or not (view := self._view(image)):
            return None
        return lazy_image(view._replace(is_mirrored=not view.is_mirrored), image.mode, image.info)

    def _resize(
        self, image: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
    ) -> Any:
        if box is not None or reducing_gap is not None or not _are_whole_numbers(size, 2):
            return None
        size, resample = tuple(size), _BICUBIC if resample is None else resample
        if size == image.size or min(*size, *image.size) <= 0:
            return None
        view = self._view(image)

        def quickly() -> Any:
            return resize_quickly(image, view, size, resample, self._margin())

        def exactly() -> Any:
            return (view.image() if view else image).resize(size, resample, (0, 0, *image.size))

        if (resized := quickly()) is not None:
            is_reduced = view and jpeg_reduction(view, size, resample, self._margin()) > 1
            self.done.add("reduce" if is_reduced else "resize")
            self._check(quickly, exactly)
        return resized

    def _compose(self, pipeline: Any, *inputs: Any, **options: Any) -> Any:
        """Making a tensor of a large JPEG would decode it in full, so a resize that comes next
        goes first."""
        if options or len(inputs) != 1 or not isinstance(inputs[0], pillow().Image):
            return None
        steps = resize_before_tensor(list(pipeline.transforms))
        if steps is None or not (view := self._view(inputs[0])):
            return None
        if not isinstance(view.source, Jpeg):
            return None
        return functools.reduce(lambda value, step: step(value), steps, inputs[0])

    def _to_tensor(self, picture: Any) -> Any:
        numpy = sys.modules["numpy"]
        if isinstance(picture, pillow().Image) and picture.mode in ("RGB", "L"):
            view = view_of(picture)
            array = view.unmirrored_array() if view else numpy.asarray(picture)
            array = array[:, ::-1] if view and view.is_mirrored else array
        elif type(picture) is numpy.ndarray and picture.dtype == "uint8":
            array = picture
        else:
            return None
        if array.ndim not in (2, 3) or torch.get_default_dtype() != torch.float32:
            return None
        planes = numpy.array(numpy.atleast_3d(array).transpose(2, 0, 1), order="C")
        return self._pending(torch.from_numpy(planes), _SCALING_V1)

    def _convert_image_dtype(self, image: Any, dtype: Any = torch.float32) -> Any:
        if type(image) is not torch.Tensor or not _converts_bytes(image, dtype):
            return None
        return self._pending(image.clone(), _SCALING_V1)

    def _to_dtype(self, transform: Any, *inputs: Any) -> Any:
        """A `tv_tensors.Image` becomes a plain tensor, as it does in `default_collate`. So it must
        come alone, since its class tells it from the masks and boxes that it comes with."""
        kinds = [torch.Tensor, sys.modules["torchvision.tv_tensors"].Image]
        if len(inputs) != 1 or type(inputs[0]) not in kinds[: 1 + self._stacks_samples]:
            return None
        is_library_class = type(transform).__module__.startswith("torchvision.")
        scales = is_library_class and getattr(transform, "scale", True)
        if not scales or not _converts_bytes(inputs[0], transform.dtype):
            return None
        if type(inputs[0]) is not torch.Tensor:
            self.done.add("unwrap")
        return self._pending(inputs[0].as_subclass(torch.Tensor).clone(), _SCALING_V2)

    def _refuse_lost_class(self, _transform: Any, inputs: list[Any]) -> None:
        """Among several inputs, a transform may pass over a picture that is a plain tensor."""
        if len(inputs) > 1 and "unwrap" in self.done:
            kinds = [type(each) for each in inputs if getattr(each, "dtype", None) is torch.float32]
            if torch.Tensor in kinds or PendingFloats in kinds:
                raise TypeError("a transform needs the class `tv_tensors.Image`")

    def _pending(self, pixels: torch.Tensor, scaling: Operation) -> PendingFloats:
        self.done.add("convert")
        return PendingFloats(pixels, (scaling,))


def _are_whole_numbers(values: Any, count: int) -> bool:
    is_sequence = isinstance(values, (tuple, list)) and len(values) == count
    return is_sequence and all(type(each) is int for each in values)


def _converts_bytes(image: torch.Tensor, dtype: Any) -> bool:
    is_picture = image.dtype == torch.uint8 and image.is_cpu and image.dim() >= 3
    return is_picture and dtype is torch.float32
