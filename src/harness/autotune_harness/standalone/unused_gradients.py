"""Freezes the weights that get gradients although no optimizer has them and nothing reads those.

The first step shows which weights these are. If the script wants one of their gradients
later, all of them are thawed at once, and a message says so.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from .gradient_use import UntrainedWeights, graph_leaves, graph_nodes
from .identity_map import IdentityMap
from .lasting_patches import LastingPatches, Patches

_WATCHED_PASSES = 2


def freeze_untrained_weights() -> None:
    """Call it before the optimizer is built."""
    if not WEIGHT_FREEZERS:
        WEIGHT_FREEZERS.append(WeightFreezer((), LastingPatches()))


class WeightFreezer:
    def __init__(
        self, trained: Iterable[torch.Tensor], patches: Patches, only_watches: bool = False
    ) -> None:
        """`trained` are the weights of the optimizers that exist already."""
        self._patches, self._only_watches = patches, only_watches
        self._trained: IdentityMap[None] = IdentityMap()
        for weight in trained:
            self._trained[weight] = None
        self.untrained = UntrainedWeights()
        # The backward passes since an optimizer was last given weights, as for a new model.
        self._passes = 0
        self._has_updated = self._has_decided = self._watches_uses = False
        patches.lasting_hook(register_optimizer_step_post_hook, self._note_update)
        patches.wrap(torch.optim.Optimizer, "add_param_group", self._add_group)
        patches.wrap(torch.autograd, "backward", self._backward)

    def _note_update(self, *_: Any) -> None:
        self._has_updated = True

    def _add_group(self, original: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        weights, self._passes = optimizer.param_groups[-1]["params"], 0
        self._has_updated = self._has_decided = False
        for weight in weights:
            self._trained[weight] = None
        self.untrained.note_use(weights, "a later optimizer trains them")

    def _backward(self, original: Any, /, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        untrained = self.untrained
        if torch.compiler.is_compiling() or untrained.ended_by or not self._trained:
            return original(tensors, *args, **kwargs)
        losses = tensors if isinstance(tensors, (list, tuple)) else [tensors]
        losses = [each for each in losses if isinstance(each, torch.Tensor)]
        outer = torch._C._current_autograd_node()
        if self._passes < _WATCHED_PASSES:
            self._note_weights(losses)
            if outer is not None:
                # With no input that needs a gradient, the weights inside would get none.
                untrained.note_use_behind(outer, "a reentrant checkpoint needs their gradients")
        if untrained.has_frozen and not all(each.requires_grad for each in losses):
            untrained.note_use(untrained.unused(), "a loss depends on them alone")
            for loss in losses:
                loss.requires_grad_()
        if isinstance(wanted := kwargs.get("inputs"), (torch.Tensor, list, tuple)):
            named = [wanted] if isinstance(wanted, torch.Tensor) else wanted
            untrained.note_use(named, "the script asks for their gradients")
        result = original(tensors, *args, **kwargs)
        if outer is None:
            self._passes += 1
            # By the pass after an update, a whole step has run with its clipping and its logging.
            has_seen_step = self._has_updated and self._passes >= _WATCHED_PASSES
            if has_seen_step and not (self._has_decided or self._only_watches):
                self._has_decided = True
                untrained.freeze_unused()
        return result

    def _note_weights(self, losses: list[torch.Tensor]) -> None:
        untrained, nodes = self.untrained, list(graph_nodes(each.grad_fn for each in losses))
        # A subclass of `Parameter` belongs to a library that shards or quantises it.
        weights = (each for each in graph_leaves(nodes) if type(each) is nn.Parameter)
        new = [each for each in weights if each not in self._trained and each not in untrained.uses]
        if not new:
            return
        for weight in new:
            untrained.add(weight)
        if not self._watches_uses:
            self._watches_uses = True
            untrained.watch_uses(self._patches)
        hooked = (each for each in new if each._backward_hooks or each._post_accumulate_grad_hooks)
        untrained.note_use(hooked, "a hook reads their gradients")
        use = "DDP waits for their gradients unless they are frozen before it wraps the model"
        untrained.note_use(_distributed_weights(), use)
        for node in nodes:
            if node.name() == "BackwardHookFunctionBackward":
                untrained.note_use_behind(node, "a hook reads the gradients of a layer")


WEIGHT_FREEZERS: list[WeightFreezer] = []


def _distributed_weights() -> list[torch.Tensor]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return []
    kind = nn.parallel.DistributedDataParallel
    wrappers = (each for each in gc.get_objects() if issubclass(type(each), kind))
    return [weight for each in wrappers for weight in each.parameters()]
