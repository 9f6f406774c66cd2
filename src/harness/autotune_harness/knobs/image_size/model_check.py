"""Checks that a model takes pictures of other sizes, by calling it without gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from ...base.monkey_patches import MonkeyPatches
from ...datasets import pictures
from ...pytorch import errors, tensors
from ...standalone.generators import SavedGenerators
from ...standalone.image_scale import ImageScale

ONE_SIZE = "the model takes one size only"


class _Shapes(NamedTuple):
    outputs: list[torch.Size]
    # The input of the first convolution, if there is one.
    convolved: list[torch.Size]


def obstacle(model: nn.Module, inputs: Any, picture: torch.Tensor, sizes: list[int]) -> str | None:
    """Why none of `sizes` suits the model. `inputs` are the arguments and keywords of a call, and
    hold `picture`."""
    scales = [ImageScale(size, pictures.side(picture)) for size in sorted(sizes)]
    reasons = []
    with _evaluating(model):
        try:
            own = _call(model, inputs)
        except Exception:
            # The trials will tell for a model that cannot be called in this way.
            return None
        for scale in (each for each in scales if each.size != each.instead_of):
            if (why := _refusal(model, inputs, picture, scale, own)) is None:
                return None
            reasons.append(why)
    return next(iter(reasons), None)


def _refusal(
    model: nn.Module, inputs: Any, picture: torch.Tensor, scale: ImageScale, own: _Shapes
) -> str | None:
    try:
        other = _call(model, tensors.convert(inputs, lambda each: _resized(each, picture, scale)))
    except Exception as error:
        why = f"{ONE_SIZE} (at {scale.size}: {errors.cause(error)})"
        return None if errors.is_out_of_memory(error) else why
    if own.convolved and own.convolved == other.convolved:
        return "the model resizes its pictures itself"
    for before, after in zip(own.outputs, other.outputs):
        if before[-2:] == picture.shape[-2:]:
            fits = after[-2:] == scale.scaled(tuple(before[-2:]))
        else:
            # `view(-1, features)` turns other pictures into another number of samples.
            fits = before[:1] == after[:1] and (len(before) > 2 or before == after)
        if not fits:
            return f"{ONE_SIZE} (at {scale.size} its output has the shape {list(after)})"
    return None


def _resized(array: torch.Tensor, picture: torch.Tensor, scale: ImageScale) -> torch.Tensor:
    """Takes the nearest pixels, which works for masks of any type too."""
    if array.ndim < 3 or not pictures.covers(array, picture):
        return array
    for dimension in (-2, -1):
        old = array.shape[dimension]
        new = scale.scaled(old)
        array = array.index_select(dimension, (torch.arange(new) * old // new).to(array.device))
    return array


def _call(model: nn.Module, inputs: Any) -> _Shapes:
    convolved: list[torch.Size] = []

    def note(_layer: nn.Module, given: Any) -> None:
        convolved.extend(each.shape for each in tensors.dense(given))

    # The model may change its input, which the backward pass still needs.
    args, kwargs = tensors.convert(inputs, torch.clone)
    patches = MonkeyPatches("the check of image sizes")
    for layer in (each for each in model.modules() if isinstance(each, nn.Conv2d)):
        patches.hook(layer.register_forward_pre_hook, note)
    try:
        outputs = tensors.dense(model._call_impl(*args, **kwargs))
    finally:
        patches.undo()
    return _Shapes([each.shape for each in outputs], convolved[:1])


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """The calls leave BatchNorm's statistics and the random generators as they were."""
    modes = [(each, each.training) for each in model.modules()]
    try:
        for module, _ in modes:
            module.training = False
        with torch.no_grad(), SavedGenerators():
            yield
    finally:
        for module, is_training in modes:
            module.training = is_training
