"""Whether weights that no optimizer has are frozen, so that they get no gradients."""

from __future__ import annotations

import math

import torch

from ...base import callsites
from ...base.monkey_patches import MonkeyPatches
from ...loop.listener import Listener
from ...protocol.inspection import Waste
from ...standalone import unused_gradients
from ...standalone.identity_map import IdentityMap
from ...standalone.unused_gradients import WeightFreezer
from ..fix import Fix, copies_of

# Fewer untrained weights than this share of the trained ones cost next to nothing.
_LEAST_SHARE = 0.05


class FreezeUntrained(Fix, Listener):
    _watcher: WeightFreezer | None = None

    def watch(self, patches: MonkeyPatches) -> None:
        if _freezers():
            return
        self._watcher = WeightFreezer(self.loop.optimizers.weights(), patches, only_watches=True)
        # The sum of each untrained weight after the first backward pass.
        self._sums: IdentityMap[torch.Tensor] = IdentityMap()
        self.loop.subscribe(self, patches)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        if self._watcher is not None and self.loop.backward_passes == 1:
            for weight in self._watcher.untrained.uses.objects():
                self._sums[weight] = _sum_of(weight)

    def apply(self, value: bool, patches: MonkeyPatches) -> None:
        if value and not _freezers():
            freezer = WeightFreezer(self.loop.optimizers.weights(), patches)
            unused_gradients.WEIGHT_FREEZERS.append(freezer)
            patches.on_undo("the frozen weights", freezer.untrained.thaw)
            patches.on_undo("the freezing", unused_gradients.WEIGHT_FREEZERS.clear)

    def read(self) -> bool:
        return any(each.untrained.ended_by is None for each in _freezers())

    def ended_by(self) -> str | None:
        return next((each.untrained.ended_by for each in _freezers()), None)

    def obstacle(self) -> str | None:
        if self._watcher is None or self._watcher.untrained.uses:
            return None
        return "only the weights of an optimizer get gradients"

    def detect(self, waits_for_data: bool) -> Waste | None:
        if self._watcher is None:
            return None
        untrained = self._watcher.untrained
        if self._matter(unused := untrained.unused()):
            return Waste(self.name, self.loop.optimizers.site(), None, self._describe(unused))
        # A script may update weights by hand, or through an optimizer that holds copies of them.
        sums = self._sums.items()
        constant = [weight for weight, total in sums if torch.equal(_sum_of(weight), total)]
        constant = [each for each in constant if untrained.uses.get(each)]
        if not self._matter(constant):
            return None
        site, use = self.loop.optimizers.site(), untrained.uses.get(constant[0])
        return Waste(self.name, site, None, self._describe(constant), use)

    def _matter(self, weights: list[torch.Tensor]) -> bool:
        return _size(weights) > _LEAST_SHARE * _size(self.loop.optimizers.weights())

    def _describe(self, weights: list[torch.Tensor]) -> str:
        """Names the largest module that has no other weights."""
        ids, count = set(map(id, weights)), f"{_size(weights):,} weights"
        parts = (part for each in self.loop.models.called() for part in each.modules())
        whole = (each for each in parts if ids.issuperset(map(id, each.parameters())))
        largest = max(whole, key=lambda each: _size(list(each.parameters())), default=None)
        if largest is None or not (size := _size(list(largest.parameters()))):
            return count
        built = (
            callsites.place(file, line) for file, line, _ in self.loop.models.built_at(largest)
        )
        place = next((f" built at {each}" for each in built), "")
        words = "those of" if size == _size(weights) else "such as those of"
        return f"{count}, {words} the {type(largest).__name__}{place}"


def _sum_of(weight: torch.Tensor) -> torch.Tensor:
    """NaN for a sharded weight, whose memory is freed between the passes."""
    has_values = weight.is_sparse or weight.untyped_storage().size() > 0
    return weight.detach().sum() if has_values else weight.new_full((), math.nan)


def _size(weights: list[torch.Tensor]) -> int:
    return sum(each.numel() for each in weights)


def _freezers() -> list[WeightFreezer]:
    return [one for each in copies_of(unused_gradients, "WEIGHT_FREEZERS") for one in each]
