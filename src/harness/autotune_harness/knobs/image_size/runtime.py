"""The shorter side of the pictures that the model trains on."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils.data import DataLoader

from ...base.monkey_patches import Call, MonkeyPatches
from ...datasets import pictures
from ...datasets.forking import in_worker
from ...frameworks import command_line
from ...loop.hooks import LoopHooks
from ...loop.iterators import KINDS
from ...loop.route import Route
from ...protocol.trial import Ready, SizeOption
from ...pytorch import tensors
from ...standalone.image_scale import ImageScale, sizing_class
from ..fix import Fix
from ..loader_knob import LoaderKnob
from . import model_check, sample_check
from .options import size_options


class ImageSize(Fix, LoaderKnob):
    """Where scaling the transforms is not enough, `autotune` passes the size in the script's own
    options. It then gives no `own_size`, and the knob only reads the size back."""

    def __init__(self, loop: LoopHooks, patches: MonkeyPatches) -> None:
        super().__init__(loop, patches)
        self._patches = patches
        self.own_size: int | None = None
        # The sizes that the user has listed, if this trial is to check that they can be set.
        self.listed: list[int] = []
        self._size: int | None = None
        # The sizes of the pictures that a model has made from none, as a generator does.
        self._made_sizes: list[int] = []
        self._model_obstacle: str | None = None
        loop.models.for_each(self._watch_first_call, patches)

    def apply(self, value: int, patches: MonkeyPatches) -> None:
        if self.own_size is not None:
            scale = ImageScale(value, self.own_size)
            patches.on_undo("the sizes of the transforms", scale.undo)
            for kind in KINDS:
                patches.wrap(kind, "__init__", scale.start_epoch)

    def read(self) -> int | None:
        return self._size

    def obstacle(self) -> str | None:
        return self._scaling_obstacle if self.listed and not self._options() else None

    def add_details(self, ready: Ready) -> None:
        ready.size_options = self._options()

    def detect(self, waits_for_data: bool) -> None:
        """Large pictures are no waste, so only the user asks for this knob."""

    def evidence(self) -> Any:
        if not self.listed or self._size is None:
            return None
        scale = ImageScale(self._size, self._size)
        found = (scale.transforms(each.dataset, each.collate_fn) for each, _ in self._loaders())
        classes = {str(sizing_class(each)) for transforms in found for each in transforms}
        return {"needs_options": bool(self._options()), "classes": sorted(classes)}

    def _options(self) -> list[SizeOption]:
        if not self.listed or self._size is None or self._scaling_obstacle is None:
            return []
        found = size_options(command_line.options(), self._size)
        return [SizeOption(max(option.names, key=len), length) for option, length in found]

    @functools.cached_property
    def _scaling_obstacle(self) -> str | None:
        """Why the size cannot be set by scaling the transforms."""
        if self._size is None:
            return self._use_placeholder("no model with trained weights is called on pictures")
        if self._size in self._made_sizes:
            return f"{model_check.ONE_SIZE} (it makes pictures of {self._size} pixels)"
        others = [size for size in self.listed if size != self._size]
        if self._model_obstacle or not others:
            return self._model_obstacle
        if not isinstance(self.loader.loader, DataLoader):
            return self._use_placeholder("the script's batches come from no DataLoader")
        scale = ImageScale(min(others), self._size)
        for loader, site in self._loaders():
            trains = loader is self.loader.loader
            why = in_worker(loader, functools.partial(sample_check.obstacle, loader, scale, trains))
            if why or (why is None and trains):
                at = f" at {site}" if site else ""
                return self._use_placeholder(f"the loader{at} {why or 'could not be checked'}")
        return None

    def _loaders(self) -> list[tuple[Any, str | None]]:
        """Each with its site, and the training loader first."""
        built = [(each, origin.site) for each, origin in self.loop.loaders.built()]
        built.sort(key=lambda each: each[0] is not self.loader.loader)
        return [each for each in built if isinstance(each[0], DataLoader)]

    def _watch_first_call(self, route: Route) -> None:
        watching = self._patches.part("the size of the pictures")

        def around(call: Call, /, *args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            if torch.is_grad_enabled():
                watching.undo()
                self._note_call(route, (args, kwargs), output)
            return output

        route.wrap("image size", around, watching)

    def _note_call(self, route: Route, inputs: Any, output: Any) -> None:
        picture = pictures.largest(tensors.dense(inputs))
        if picture is None:
            if self.listed and (made := pictures.largest(tensors.dense(output))) is not None:
                self._made_sizes.append(pictures.side(made))
        # Sequences of vectors have three dimensions too. A picture in a list has few channels.
        elif self._size is None and (picture.ndim > 3 or len(picture) in (1, 3)):
            self._size = pictures.side(picture)
            if self.listed:
                check = model_check.obstacle, route.uncompiled, inputs, picture, self.listed
                self._model_obstacle = self.loop.models.unwatched(*check)
