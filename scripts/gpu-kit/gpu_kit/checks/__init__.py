"""Every check, in the order of running: the script runner's first, since they fit any torch."""

from __future__ import annotations

from ..context import Check
from ..kit import Kit
from . import knobs, measuring, native, tuning


def every_check(kit: Kit) -> list[Check]:
    return [*knobs.CHECKS, *measuring.CHECKS, *tuning.CHECKS, *native.checks(kit)]
