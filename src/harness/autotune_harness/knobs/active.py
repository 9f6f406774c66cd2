"""Applies a configuration to the running script, reads it back and undoes it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

from ..base.monkey_patches import MonkeyPatches
from ..loop.hooks import LoopHooks
from ..protocol.message import Config
from ..protocol.trial import Ready
from ..pytorch import ranks
from . import folders
from .fix import Fix
from .image_size.runtime import ImageSize
from .knob import Knob
from .precision.runtime import Precision


def _kinds(parent: type[Knob] = Knob) -> Iterator[type[Knob]]:
    for kind in parent.__subclasses__():
        if kind.name in folders.NAMES:
            yield kind
        yield from _kinds(kind)


for _name in folders.NAMES:
    folders.load(_name, "runtime")
# Every knob in this folder.
KINDS = {kind.name: kind for kind in _kinds()}


class ActiveKnobs:
    def __init__(
        self, loop: LoopHooks, patches: MonkeyPatches, float32_layers: list[list[str]]
    ) -> None:
        """`float32_layers` go with any precision that is applied."""
        self._loop, self._patches = loop, patches
        self._knobs = {name: kind(loop, patches) for name, kind in KINDS.items()}
        self._applied: dict[str, MonkeyPatches] = {}
        self.precision = cast(Precision, self._knobs[Precision.name])
        self.precision.float32_layers = float32_layers
        self.image_size = cast(ImageSize, self._knobs[ImageSize.name])

    def apply(self, config: Config) -> None:
        """Names that are not its knobs are left out."""
        for name in filter(self._knobs.__contains__, config):
            self.undo(name)
            self._applied[name] = self._patches.part(name)
            self._knobs[name].apply(config[name], self._applied[name])

    def catch_late_refusals(self, give_up: Callable[[str, Exception], None]) -> None:
        """See `Knob.catch_late_refusals`. `give_up` is also told the knob's name."""
        for name, patches in self._applied.items():
            self._knobs[name].catch_late_refusals(functools.partial(give_up, name), patches)

    def undo(self, name: str) -> None:
        if name in self._applied:
            self._applied.pop(name).undo()

    def fixes(self) -> list[Fix]:
        return [knob for knob in self._knobs.values() if isinstance(knob, Fix)]

    def read(self) -> dict[str, Any]:
        values = {name: knob.read() for name, knob in self._knobs.items()}
        return {name: value for name, value in values.items() if value is not None}

    def read_back(self, accumulation: int = 1) -> Ready:
        """`accumulation` is the number of batches in an update."""
        loop = self._loop
        origin = loop.loader.origin if loop.loader else None
        sites = {
            "loader": origin.site if origin else None,
            "model": loop.models.site(),
            "optimizer": loop.optimizers.site(),
        }
        obstacles = {name: knob.obstacle() for name, knob in self._knobs.items()}
        ready = Ready(
            device=loop.device.describe_with_reason(),
            effective=self.read(),
            inert={name: why for name, why in obstacles.items() if why is not None},
            sites={name: site for name, site in sites.items() if site is not None},
            timed_by_device=loop.device.has_events,
            loader=loop.loader.shape(accumulation) if loop.loader else None,
            loader_key=origin.key if origin else None,
            other_ranks=ranks.count() - 1,
        )
        for knob in self._knobs.values():
            knob.add_details(ready)
        return ready
