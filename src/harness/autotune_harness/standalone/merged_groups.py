"""Has an optimizer update its groups that have equal settings as one.

They are merged anew inside each `step()`, so schedulers, checkpoints and the script itself go on
seeing the script's own groups.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

ParamGroup = dict[str, Any]

# These optimizers update each weight on its own, and keep no state in a group.
_MERGEABLE = ("SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adadelta")
_PLAIN_SETTINGS = (int, float, str, tuple, type(None))
_CHECKED_WEIGHTS, _CHECKED_ELEMENTS, _CHECKED_UPDATES = 32, 16, 2


def merge_param_groups(optimizer: Any) -> Any:
    """Gives the same optimizer."""
    if isinstance(optimizer, torch.optim.Optimizer) and optimizer not in GROUP_MERGERS:
        GROUP_MERGERS[optimizer] = GroupMerger(optimizer)
    return optimizer


class GroupMerger:
    def __init__(self, optimizer: Any) -> None:
        self._merges: bool | None = None
        self._own: list[ParamGroup] | None = None
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]

    def merges(self, optimizer: Any) -> bool:
        """Decided at the first step, when the weights are on their device."""
        if self._merges is None:
            self._merges = merging_obstacle(optimizer) is None
        return self._merges

    def remove_from(self, optimizer: Any) -> None:
        self._after_step(optimizer)
        for hook in self._hooks:
            hook.remove()
        del GROUP_MERGERS[optimizer]

    def _before_step(self, optimizer: Any, *_arguments: Any) -> None:
        if torch.compiler.is_compiling():
            return
        if self.merges(optimizer) and not isinstance(optimizer.param_groups, _MergedInStep):
            self._own = optimizer.param_groups
            optimizer.param_groups = _MergedInStep(self._own)

    def _after_step(self, optimizer: Any, *_arguments: Any) -> None:
        if self._own is not None and isinstance(optimizer.param_groups, _MergedInStep):
            # A closure may have added a group.
            self._own[:] = list(optimizer.param_groups)
            optimizer.param_groups, self._own = self._own, None


GROUP_MERGERS: weakref.WeakKeyDictionary[Any, GroupMerger] = weakref.WeakKeyDictionary()


class _MergedInStep(list[ParamGroup]):
    """The script's own groups to everyone but the optimizer's `step`, which sees them merged. A
    closure runs inside `step`, and under Lightning it is the whole training step."""

    def __iter__(self) -> Iterator[ParamGroup]:
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        in_step = caller.f_code.co_name == "step" and module.startswith("torch.optim.")
        own = list(super().__iter__())
        defaults = getattr(caller.f_locals.get("self"), "defaults", None) if in_step else None
        return iter(own if defaults is None else merged_groups(own, defaults))

    def __reduce__(self) -> tuple[type, tuple[list[ParamGroup]]]:
        return list, (list(self),)


def merged_groups(groups: list[ParamGroup], defaults: ParamGroup) -> list[ParamGroup]:
    """Only the settings in `defaults` count, and not a name that the script has added."""
    merged: dict[tuple[Any, ...], ParamGroup] = {}
    for group in groups:
        # A setting that is a tensor counts by its identity.
        settings = map(group.get, defaults)
        key = tuple([each if isinstance(each, _PLAIN_SETTINGS) else id(each) for each in settings])
        if key in merged:
            merged[key]["params"] += group["params"]
        else:
            merged[key] = {**group, "params": list(group["params"])}
    return list(merged.values())


def merging_obstacle(optimizer: Any) -> str | None:
    kind = type(optimizer)
    if kind.__name__ not in _MERGEABLE or kind is not getattr(torch.optim, kind.__name__):
        return f"{kind.__name__} is not known to update each weight on its own"
    apart, merged = (_updated_stand_ins(optimizer, each) for each in (list, _MergedInStep))
    return None if all(map(torch.equal, apart, merged)) else "merged groups gave other weights"


def _updated_stand_ins(optimizer: Any, kind_of_list: type) -> list[torch.Tensor]:
    """Small stand-ins for the weights, after a few updates. The copy is made and stepped without
    torch's wrappers, so that no hook takes it for the script's optimizer."""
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
