"""Every check, in order: first what a new user does, and the native runner's last."""

from __future__ import annotations

from ..context import Check
from ..kit import Kit
from . import knobs, measuring, native, promises


def every_check(kit: Kit) -> list[Check]:
    return [*promises.CHECKS, *knobs.CHECKS, *measuring.CHECKS, *native.checks(kit)]
