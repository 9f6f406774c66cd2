"""Whether an optimizer updates its groups that have equal settings as one."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from statistics import median
from time import perf_counter
from typing import Any

import torch

from ...base.identity_map import IdentityMap
from ...base.patches import Patches
from ...loop.hooks import LoopHooks
from ...loop.listener import Listener
from ...protocol.inspection import Waste
from ..fix import Fix

Group = dict[str, Any]

# These update each weight on its own, and keep no state in a group.
_KINDS = ("SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adadelta")
_PLAIN = (int, float, str, tuple, type(None))
# Fewer needless groups cost next to nothing.
_FEWEST_NEEDLESS = 8
_CHECKED_WEIGHTS, _CHECKED_ELEMENTS, _CHECKED_UPDATES = 32, 16, 2
_TIMED_UPDATES = 64


class MergeParamGroups(Fix, Listener):
    name = "merge_param_groups"
    _merger: _Merger | None = None

    def watch(self, patches: Patches) -> None:
        self._began, self._seconds = 0.0, list[float]()
        self.loop.subscribe(self, patches)

    def before_update(self, optimizer: Any) -> None:
        if not torch.compiler.is_compiling():
            self._began = perf_counter()

    def after_update(self, optimizer: Any) -> None:
        if self._began and len(self._seconds) < _TIMED_UPDATES:
            self._seconds.append(perf_counter() - self._began)
        self._began = 0.0

    def apply(self, value: bool, patches: Patches) -> None:
        if value:
            patches.set(self, "_merger", _Merger(self.loop, patches))

    def read(self) -> bool:
        return self._merger is not None and any(map(self._merger.may_merge, self.loop.optimizers))

    def detect(self, waits_for_data: bool) -> Waste | None:
        for optimizer in self.loop.optimizers:
            groups = len(optimizer.param_groups)
            distinct = len(_merged(optimizer.param_groups, optimizer.defaults))
            if groups - distinct >= _FEWEST_NEEDLESS and self._seconds:
                site, step_s = self.loop.optimizers.site(), median(self._seconds)
                detail = f"{groups} groups where {distinct} would do"
                return Waste(self.name, site, step_s, detail, _obstacle(optimizer))
        return None


class _Groups(list[Group]):
    """The script's own groups to everyone but the optimizer's `step`, which sees them merged."""

    def __iter__(self) -> Iterator[Group]:
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        in_step = caller.f_code.co_name == "step" and module.startswith("torch.optim.")
        own = list(super().__iter__())
        defaults = getattr(caller.f_locals.get("self"), "defaults", None) if in_step else None
        return iter(own if defaults is None else _merged(own, defaults))

    def __reduce__(self) -> tuple[type, tuple[list[Group]]]:
        return list, (list(self),)


class _Merger(Listener):
    def __init__(self, loop: LoopHooks, patches: Patches) -> None:
        self._allowed: IdentityMap[bool] = IdentityMap()
        self._own: tuple[Any, list[Group]] | None = None
        loop.subscribe(self, patches)
        patches.on_undo("the optimizer's groups", lambda: self.after_update(None))

    def may_merge(self, optimizer: Any) -> bool:
        if optimizer not in self._allowed:
            self._allowed[optimizer] = _obstacle(optimizer) is None
        return bool(self._allowed.get(optimizer))

    def before_update(self, optimizer: Any) -> None:
        if not torch.compiler.is_compiling() and self._own is None and self.may_merge(optimizer):
            self._own = optimizer, optimizer.param_groups
            optimizer.param_groups = _Groups(optimizer.param_groups)

    def after_update(self, optimizer: Any) -> None:
        if self._own is not None:
            (changed, groups), self._own = self._own, None
            changed.param_groups = groups


def _merged(groups: list[Group], defaults: Group) -> list[Group]:
    """Only the settings in `defaults` count, and not a name that the script has added."""
    merged: dict[tuple[Any, ...], Group] = {}
    for group in groups:
        # A setting that is a tensor counts by its identity.
        key = tuple([v if isinstance(v, _PLAIN) else id(v) for v in map(group.get, defaults)])
        if key in merged:
            merged[key]["params"] += group["params"]
        else:
            merged[key] = {**group, "params": list(group["params"])}
    return list(merged.values())


def _obstacle(optimizer: Any) -> str | None:
    kind = type(optimizer)
    if kind.__name__ not in _KINDS or kind is not getattr(torch.optim, kind.__name__):
        return f"{kind.__name__} is not known to update each weight on its own"
    if not all(map(torch.equal, _updated(optimizer, list), _updated(optimizer, _Groups))):
        return "merged groups gave other weights"
    return None


def _updated(optimizer: Any, kind_of_list: type) -> list[torch.Tensor]:
    """The equality check: small stand-ins for the weights, after a few updates. The copy is made
    and stepped without torch's wrappers, so that no hook takes it for the script's optimizer."""
    groups, weights, kind = [], [], type(optimizer)
    for group in optimizer.param_groups[:_CHECKED_WEIGHTS]:
        own = [each.detach().flatten()[:_CHECKED_ELEMENTS].clone() for each in group["params"][:1]]
        for weight in own:
            weight.grad = weight + 1
        groups.append({**group, "params": own})
        weights += own
    copy = object.__new__(kind)
    state: dict[torch.Tensor, Any] = {stand_in: {} for stand_in in weights}
    vars(copy).update(defaults=optimizer.defaults, state=state, param_groups=kind_of_list(groups))
    with torch.no_grad():
        for _ in range(_CHECKED_UPDATES):
            inspect.unwrap(kind.step)(copy)
    return weights
