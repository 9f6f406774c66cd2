"""Notices a list of NumPy arrays being made into a tensor, which torch does number by number.

torch warns of that whichever function was called, but by default only once in a process.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import torch

from ..base.monkey_patches import MonkeyPatches

_WARNING = "Creating a tensor from a list of numpy.ndarrays"


class _Pattern:
    """Stands for the regular expression of a warnings filter, and so hears of every warning."""

    def __init__(self, notice: Callable[[], None]) -> None:
        self._notice = notice

    def match(self, message: str) -> bool:
        if matches := message.startswith(_WARNING):
            self._notice()
        return matches


def watch(notice: Callable[[], None], patches: MonkeyPatches) -> None:
    """Calls `notice` from each line that does it. Watching slows those lines down."""
    warned_always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    patches.on_undo("torch.set_warn_always", lambda: torch.set_warn_always(warned_always))
    # This filter comes before those of the script, which may have turned the warning off.
    first = ("ignore", _Pattern(notice), Warning, None, 0)
    patches.set(warnings, "filters", [first, *warnings.filters])
    # Adding a filter makes Python forget the lines for which it has shown a warning.
    warnings.filterwarnings("ignore", _WARNING, append=True)
