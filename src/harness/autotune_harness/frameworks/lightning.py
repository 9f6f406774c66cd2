"""PyTorch Lightning, under both of its names."""

from __future__ import annotations

from typing import Any

from .framework import Framework


class Lightning(Framework):
    modules = ("lightning", "pytorch_lightning")
    rebuilds_loaders = validates_by_length = True

    def is_wrapper(self, module: Any) -> bool:
        """Under DDP, a LightningModule is called so that its `training_step` runs."""
        forward = getattr(vars(module).get("forward"), "__qualname__", "")
        return forward.startswith("_ForwardRedirection.")
