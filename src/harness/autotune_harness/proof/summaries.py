"""Reduces batches, weights and gradients to a few numbers that two processes can compare."""

from __future__ import annotations

import ctypes
import math
import zlib
from collections.abc import Iterable
from typing import Any

import torch

from ..protocol.proof import Batch, Sketch
from ..pytorch import pictures, tensors

_SAMPLED_ELEMENTS = 4096
_SUMS = 64
# A batch with more tensors of pictures, such as one for each sample, has several in one sketch.
_PICTURE_SKETCHES = 4
_TEXT_AND_NUMBERS = (str, bytes, bool, int, float)


def of_batch(batch: Any, loader: str, step: int) -> Batch:
    dense, found, checksum, rest = tensors.dense(batch), [], 0, 0
    for tensor in dense:
        content = _sample(tensor, 16 * _SAMPLED_ELEMENTS)
        shape = repr(tuple(tensor.shape)).encode()
        whole = shape + ctypes.string_at(content.data_ptr(), content.nbytes)
        is_pictures = pictures.may_be_pictures(tensor) and content.double().isfinite().all()
        found += [tensor] if is_pictures else []
        checksum = zlib.crc32(whole, checksum)
        rest = zlib.crc32(shape if is_pictures else whole, rest)
    plain = [leaf for leaf in tensors.leaves(batch) if type(leaf) in _TEXT_AND_NUMBERS]
    text = repr(plain).encode(errors="replace")
    checksum, rest = zlib.crc32(text, checksum), zlib.crc32(text, rest)
    groups = (found[start::_PICTURE_SKETCHES] for start in range(_PICTURE_SKETCHES))
    sketches = list(filter(None, map(_sketch_of_pictures, groups)))
    form = " ".join(sorted({f"{tensor.dtype}[{tensor.dim()}]" for tensor in dense}))
    mean = deviation = None
    if dense and (largest := max(dense, key=torch.numel)).numel() > 1:
        values = _sample(largest, _SAMPLED_ELEMENTS).double()
        if values.isfinite().all():
            mean, deviation = values.mean().item(), values.std().item()
    return Batch(loader, step, checksum, form, mean, deviation, sketches, rest)


def _sketch_of_pictures(group: list[torch.Tensor]) -> Sketch | None:
    """An error counts against the pictures' contrast, whatever their brightness."""
    if found := sketch(group):
        samples = [_sample(each, _SAMPLED_ELEMENTS).double() for each in group]
        found.norm = torch.cat([each - each.mean() for each in samples]).norm().item()
    return found


def sketch(values: Iterable[torch.Tensor], scale: float = 1.0) -> Sketch | None:
    """Samples the elements, gives each a random sign, and adds them up into a few sums. The
    distance between two such sketches is about that between the elements themselves. `None` if
    there is no element, or one that is not finite."""
    plain = [each for each in tensors.dense(list(values)) if not each.is_complex()]
    if not plain:
        return None
    elements = torch.cat([_sample(each, _SAMPLED_ELEMENTS).double() for each in plain]) / scale
    norm = elements.norm().item()
    if not math.isfinite(norm):
        return None
    elements = torch.nn.functional.pad(elements, (0, -len(elements) % _SUMS))
    generator = torch.Generator().manual_seed(0)
    signs = torch.randint(2, elements.shape, generator=generator, device="cpu") * 2 - 1
    sums = (elements * signs).view(-1, _SUMS).sum(0)
    return Sketch(sum(each.numel() for each in plain), norm, sums.tolist())


def _sample(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """About `count` elements, which do not depend on the layout in memory."""
    local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    flat = local.detach().as_subclass(torch.Tensor).reshape(-1)
    # An odd stride does not stay in one column of a table.
    return flat[:: flat.numel() // count | 1].contiguous().cpu()
