"""Whether transformers' eager attention runs as torch's `scaled_dot_product_attention`."""

from __future__ import annotations

from ...base.monkey_patches import MonkeyPatches
from ...protocol.inspection import Waste
from ...standalone import attention_fusion
from ...standalone.attention_fusion import WEIGHTS_ARE_READ, AttentionFuser
from ..fix import Fix, copies_of


class FusedAttention(Fix):
    _watcher: AttentionFuser | None = None

    def watch(self, patches: MonkeyPatches) -> None:
        if not fusers():
            self._watcher = AttentionFuser(patches, only_watches=True)

    def apply(self, value: bool, patches: MonkeyPatches) -> None:
        if value and not fusers():
            attention_fusion.ATTENTION_FUSERS.append(AttentionFuser(patches))
            patches.on_undo("the fused attention", attention_fusion.ATTENTION_FUSERS.clear)

    def read(self) -> bool:
        for fuser in fusers():
            obstacles = [why for _, why in fuser.obstacles.items()]
            return not (fuser.was_needless or (obstacles and all(obstacles)))
        return False

    def obstacle(self) -> str | None:
        if self._watcher is None:
            return None
        obstacles = [why for _, why in self._watcher.obstacles.items()]
        if not obstacles:
            return "the script trains no model of transformers with eager attention"
        return obstacles[0] if all(obstacles) else None

    def detect(self, waits_for_data: bool) -> Waste | None:
        layers = self._watcher.obstacles.items() if self._watcher else []
        # Eager attention is the right choice where no kernel computes the same.
        fusable = [(layer, why) for layer, why in layers if why in (None, WEIGHTS_ARE_READ)]
        if not fusable:
            return None
        detail = f"step by step in {type(fusable[0][0]).__name__}"
        obstacle = WEIGHTS_ARE_READ if all(why for _, why in fusable) else None
        return Waste(self.name, self.loop.models.site(), None, detail, obstacle)


def fusers() -> list[AttentionFuser]:
    return [one for each in copies_of(attention_fusion, "ATTENTION_FUSERS") for one in each]
