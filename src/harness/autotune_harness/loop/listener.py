"""The events of a training loop."""

from __future__ import annotations

from typing import Any

import torch

from .tracked_loader import TrackedLoader


class Listener:
    """Subscribe one with `LoopHooks.subscribe`, and override the events that it needs."""

    def before_distributing(self, module: torch.nn.Module) -> None:
        """DDP is about to wrap a module, and to lay out its gradients as the weights are now."""

    def before_backward(self) -> None:
        """A backward pass is about to start."""

    def after_backward(self, loss: torch.Tensor | None) -> None:
        """A backward pass has ended. The loss is given if it is a single number."""

    def before_update(self, optimizer: Any) -> None:
        """The gradients are ready, and the optimizer is about to use them."""

    def after_update(self, optimizer: Any) -> None:
        """An optimizer has stepped. It is `None` where a `GradScaler` may have skipped the step,
        and in a script with no optimizer, where each backward pass counts as an update."""

    def before_evaluation(self) -> None:
        """A model is about to be called for validation, with gradients off."""

    def after_evaluation(self) -> None:
        """A model's call for validation has ended."""

    def after_collecting(self) -> None:
        """A model has been called to collect the data for later steps, as a policy is."""

    def after_shutdown(self, tracked: TrackedLoader, began: float) -> None:
        """From `began` until now, a loader's workers were being stopped outside of a fetch."""
