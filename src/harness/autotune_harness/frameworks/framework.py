"""The ways in which a framework can differ from a plain training loop."""

from __future__ import annotations

from typing import Any


class Framework:
    # Its top-level packages.
    modules: tuple[str, ...] = ()
    # Its commands that import torch and may ask for the GPUs, but whose children do the training.
    launchers: tuple[str, ...] = ()
    # It replaces the user's DataLoader with one of its own over the same data set.
    rebuilds_loaders = False
    # It uses torch's loader iterators without a DataLoader, so the loader knobs cannot be set.
    has_own_loader = False
    # It validates after as many batches as the loader's length, not when the loader runs out.
    validates_by_length = False

    def is_wrapper(self, module: Any) -> bool:
        """Whether calling this module only passes the call on to the models inside it."""
        return False
