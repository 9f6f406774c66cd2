"""Resizes a picture as Pillow does, up to rounding, in less time."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch

from .lazy_pictures import MIRROR, Jpeg, PictureView, lazy_image
from .transform_search import torchvision_name

# By Pillow's numbers, the filters that torch has vectorised for bytes.
_TORCH_FILTERS = {2: "bilinear", 3: "bicubic"}
# With Lanczos, those that average enough pixels to hide how a JPEG was decoded.
_SMOOTH_FILTERS = (1, *_TORCH_FILTERS)
# A JPEG is decoded at no less than this many times the size to which it is resized. Most photos
# then differ by about one level in 255. Finely patterned ones need the larger margin for that.
USUAL_DECODE_MARGIN, LARGER_DECODE_MARGIN = 1.4, 2.0
_TO_BYTES_STEPS = {"ToImage", "PILToTensor"}
_TO_TENSOR_STEPS = {*_TO_BYTES_STEPS, "ToTensor", "ToDtype", "ConvertImageDtype"}


def jpeg_reduction(view: PictureView, size: tuple[int, int], resample: int, margin: float) -> int:
    """By how much the decoder may shrink the picture on its way to `size`."""
    if not isinstance(view.source, Jpeg) or resample not in _SMOOTH_FILTERS:
        return 1
    most = min(view.size[0] / size[0], view.size[1] / size[1]) / margin
    return next((each for each in (8, 4, 2) if each <= most), 1)


def resize_quickly(
    image: Any, view: PictureView | None, size: Any, resample: int, margin: float
) -> Any:
    """`view` is what the image stands for, if it has no pixels yet. Gives `None` where Pillow's
    own way is the best."""
    if view is None:
        image.load()
    # One channel gains little, and may be a mask.
    suits_torch = image.mode == "RGB" and resample in _TORCH_FILTERS
    is_mirrored = bool(view and view.is_mirrored)
    if view and (reduction := jpeg_reduction(view, size, resample, margin)) > 1:
        pixels, box = _reduced_part(view, reduction)
        # Only Pillow's resizer takes a box whose edges lie within a pixel.
        if not suits_torch or box != (0, 0, *pixels.size):
            resized = pixels.resize(size, resample, box)
            resized.info = dict(image.info)
            return resized.transpose(MIRROR) if is_mirrored else resized
    elif suits_torch:
        pixels = view.unmirrored_array() if view else image
    else:
        return None
    # The vectorised code needs the channels last in memory.
    batch = torch.from_numpy(sys.modules["numpy"].array(pixels, order="C"))[None]
    batch = torch.nn.functional.interpolate(
        batch.permute(0, 3, 1, 2), size[::-1], mode=_TORCH_FILTERS[resample], antialias=True
    )
    result = PictureView.of_array(batch[0].permute(1, 2, 0).numpy(), is_mirrored)
    return lazy_image(result, "RGB", image.info)


def resize_before_tensor(steps: list[Any]) -> list[Any] | None:
    """The steps of a pipeline that makes a tensor and then resizes it, in the other order. `None`
    if Pillow would not resize as that step does a tensor."""
    names = [torchvision_name(type(step)) for step in steps]
    place = next((n for n, name in enumerate(names) if name not in _TO_TENSOR_STEPS), 0)
    if not place or names[place] not in ("Resize", "RandomResizedCrop"):
        return None
    resize, makes_floats = steps[place], not _TO_BYTES_STEPS.issuperset(names[:place])
    # Bicubic values can overshoot, and only bytes are clipped.
    filters = ("bilinear",) if makes_floats else ("bilinear", "bicubic")
    if (
        not resize.antialias
        or getattr(resize.interpolation, "value", resize.interpolation) not in filters
    ):
        return None
    return [resize, *steps[:place], *steps[place + 1 :]]


def squared_error(resized: Any, exact: Any) -> float:
    """The mean over all pixels of two images, in levels out of 255."""
    numpy = sys.modules["numpy"]
    return float(numpy.mean((numpy.asarray(resized, float) - numpy.asarray(exact, float)) ** 2))


def _reduced_part(view: PictureView, reduction: int) -> tuple[Any, tuple[float, ...]]:
    """The reduced pixels that cover the view, and the view's box within them."""
    left, top, right, bottom = (edge / reduction for edge in view.box)
    x, y = math.floor(left), math.floor(top)
    part = view.source.decoded(reduction).crop((x, y, math.ceil(right), math.ceil(bottom)))
    return part, (left - x, top - y, right - x, bottom - y)
