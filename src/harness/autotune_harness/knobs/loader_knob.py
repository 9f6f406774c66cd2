"""What the knobs that are options of the training DataLoader have in common."""

from __future__ import annotations

from typing import Any

from ..base.monkey_patches import MonkeyPatches
from ..loop.tracked_loader import TrackedLoader
from .knob import Knob


class LoaderKnob(Knob):
    """A knob of the loader takes effect when the loader starts its next epoch."""

    @property
    def loader(self) -> TrackedLoader:
        """The training loader, or one with the default options if the script has none."""
        return self.loop.loader or TrackedLoader(None)

    def apply(self, value: Any, patches: MonkeyPatches) -> None:
        loaders = self.loop.loaders
        loaders.override(loaders.has_training_key, {self.name: value}, patches)

    def obstacle(self) -> str | None:
        if self.loop.loader is None:
            return self._use_placeholder("the script's batches come from no DataLoader")
        origin = self.loader.origin
        if origin is None or not origin.takes(self.name):
            return self._use_placeholder("the script's loader is not PyTorch's own, and lacks it")
        return None

    def _use_placeholder(self, cause: str) -> str:
        return f"{cause}; pass {{{self.name}}} in the command instead"
