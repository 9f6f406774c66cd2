"""Moves a resize ahead of the augmentations before it, which then have far fewer pixels to work on.

The pictures differ slightly afterwards, so this is another recipe.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

from torch.utils.data import DataLoader

from .transform_search import inner_steps, loading_objects, torchvision_name
from .walk import own_fields

Source = TypeVar("Source")

# These do much the same at any size. Blur, noise, sharpness and elastic warps do not, since their
# strength is in pixels.
_RECOLOURING = {
    "ColorJitter",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomEqualize",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomSolarize",
}
_WARPING = {
    "AugMix",
    "AutoAugment",
    "RandAugment",
    "RandomAffine",
    "RandomPerspective",
    "RandomRotation",
    "TrivialAugmentWide",
}
# These are no reason to move a resize, and no obstacle.
_PASSABLE = {
    "ConvertImageDtype",
    "Grayscale",
    "Normalize",
    "PILToTensor",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToTensor",
}
_SHRINKING = {"Resize", "RandomResizedCrop"}
# A crop that comes before the resize moves with it.
_CROPPING = {"CenterCrop", "RandomCrop"}
_RANDOM_CONTAINERS = {"RandomApply", "RandomChoice", "RandomOrder"}
_REORDERED = "_autotune_resizes_first"


class Reordering(NamedTuple):
    compose: Any
    # In their new order.
    steps: list[Any]
    # The names of the augmentations that now follow the resize.
    augmentations: list[str]
    # Whether a pixel may end up elsewhere. A random crop counts, as it gets other random numbers.
    moves_pixels: bool

    def apply(self) -> None:
        vars(self.compose).update({"transforms": self.steps, _REORDERED: True})


def resize_first(source: Source) -> Source:
    """Reorders the transforms of a loader or a data set, and gives that back."""
    for reordering in reorderings(source):
        reordering.apply()
    return source


def reorderings(source: Any) -> list[Reordering]:
    found = (_reordering(each) for each in _objects_of(source) if _name(each) == "Compose")
    return [each for each in found if each is not None]


def resizes_first(source: Any) -> bool:
    return any(_REORDERED in own_fields(each) for each in _objects_of(source))


def _objects_of(source: Any) -> list[Any]:
    roots = (source.dataset, source.collate_fn) if isinstance(source, DataLoader) else (source,)
    return loading_objects(*roots)


def _name(transform: Any) -> str | None:
    """A subclass has none, since it may do anything."""
    return torchvision_name(type(transform))


def _flattened(transform: Any) -> list[Any]:
    """An inner `Compose` may also serve validation, so its steps are moved in a copy."""
    if _name(transform) != "Compose":
        return [transform]
    return [step for inner in inner_steps(transform) for step in _flattened(inner)]


def _reordering(compose: Any) -> Reordering | None:
    steps = _flattened(compose)
    end = next((n + 1 for n, step in enumerate(steps) if _name(step) in _SHRINKING), 0)
    start, passed = end, list[str]()
    for index in reversed(range(end - 1)):
        names = [] if _name(steps[index]) in _CROPPING else _augmentations(steps[index])
        if names is None:
            break
        # The resize goes no further than the first augmentation, whose input it is sure to take.
        if names:
            start, passed = index, [*names, *passed]
    if not passed:
        return None
    moved = [step for step in steps[start:end] if _name(step) in _SHRINKING | _CROPPING]
    steps[start:end] = [*moved, *(step for step in steps[start:end] if step not in moved)]
    is_random = any(str(_name(step)).startswith("Random") for step in moved)
    return Reordering(compose, steps, passed, is_random or not _WARPING.isdisjoint(passed))


def _augmentations(step: Any) -> list[str] | None:
    """The names of the augmentations in a step. `None` if a resize may not pass the step."""
    name, fields = _name(step), own_fields(step)
    if name in _RANDOM_CONTAINERS or name == "Compose":
        inner = [_augmentations(each) for each in inner_steps(step)]
        return None if None in inner else [each for names in inner for each in names or ()]
    if name in _PASSABLE:
        return []
    # A rotation that expands gives another size, and a centre is given in pixels.
    depends_on_size = fields.get("expand") or fields.get("center") is not None
    return [str(name)] if name in _RECOLOURING | _WARPING and not depends_on_size else None
