"""What a knob that removes needless work can do beyond other knobs."""

from __future__ import annotations

from typing import Any

from ..base.patches import Patches
from ..protocol.inspection import Waste
from .knob import Knob


class Fix(Knob):
    """It is searched only if the baseline's trial detects the work that it removes."""

    def watch(self, patches: Patches) -> None:
        """Called before the first step of that trial."""

    def detect(self, waits_for_data: bool) -> Waste | None:
        """Called once its timing is over."""
        raise NotImplementedError

    def evidence(self) -> Any:
        """What its `edit.py` needs to know, as JSON. Called after `detect`."""
