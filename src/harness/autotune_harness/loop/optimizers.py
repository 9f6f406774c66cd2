"""Knows the script's optimizers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from ..base import callsites
from ..base.monkey_patches import Call, MonkeyPatches
from ..standalone.identity_map import IdentityMap


def weights_of(optimizer: Any) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def is_fused(optimizer: Any) -> bool:
    return any(group.get("fused") for group in optimizer.param_groups)


class Optimizers:
    def __init__(self, on_new: Callable[[], None], patches: MonkeyPatches) -> None:
        self._sites: IdentityMap[str | None] = IdentityMap()
        self._on_new = on_new
        self._built_at: IdentityMap[list[callsites.Position]] = IdentityMap()
        patches.wrap(Optimizer, "__init__", self._construct)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sites.objects())

    def __len__(self) -> int:
        return len(self._sites)

    def weights(self) -> list[torch.Tensor]:
        return [weight for optimizer in self for weight in weights_of(optimizer)]

    def site(self) -> str | None:
        """Where the first optimizer is built."""
        return next((site for _, site in self._sites.items()), None)

    def built_at(self, optimizer: Any) -> list[callsites.Position]:
        """The call stack that built an optimizer, if that was seen."""
        return self._built_at.get(optimizer) or []

    def _construct(self, original: Call, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._built_at[optimizer] = callsites.positions()
        self._sites[optimizer] = callsites.line(Optimizer)
        self._on_new()
