"""What a knob that removes needless work can do beyond other knobs."""

from __future__ import annotations

import re
import sys
from types import ModuleType
from typing import Any

from ..base.monkey_patches import MonkeyPatches
from ..protocol.inspection import Waste
from .knob import Knob

_FIXES_FILE = re.compile(r"(^|\.)autotune_fixes(_\d+)?$")


class Fix(Knob):
    """A fix is searched only if the baseline's trial detects the work that it removes."""

    def watch(self, patches: MonkeyPatches) -> None:
        """Called before the first step of the baseline's trial."""

    def detect(self, waits_for_data: bool) -> Waste | None:
        """Called once that trial's timing is over."""
        raise NotImplementedError

    def ended_by(self) -> str | None:
        """Why the fix's guard has turned it off, if that is to fail the proof."""
        return None

    def evidence(self) -> Any:
        """What the fix's `edit.py` needs to know, as JSON. Called after `detect`."""


def copies_of(own: ModuleType, name: str) -> list[Any]:
    """Something of a `standalone` module: the harness's own, and the copy in a patched script."""
    files = (each for key, each in list(sys.modules.items()) if _FIXES_FILE.search(key))
    return [vars(each)[name] for each in (own, *files) if name in vars(each)]
