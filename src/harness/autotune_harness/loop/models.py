"""Finds the models among the modules that the script calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..base import callsites, guard
from ..base.monkey_patches import Call, MonkeyPatches, Replacement
from ..frameworks import known
from ..standalone.identity_map import IdentityMap
from .inference import Inference
from .optimizers import Optimizers
from .route import Route


def _is_wrapper(module: nn.Module) -> bool:
    """The models are inside, so that a knob does the same on one rank and on several."""
    wrapped = any(framework.is_wrapper(module) for framework in known.ALL)
    return wrapped or isinstance(module, DistributedDataParallel)


def _unwrapped(module: Any) -> Any:
    """The user's own module inside the compiler's and DDP's."""
    inner = module.module if isinstance(module, DistributedDataParallel) else None
    inner = module._modules.get("_orig_mod", inner)
    return module if inner is None else _unwrapped(inner)


class Models:
    """A model is an outermost module that is called with gradients on and owns an optimizer's
    weights. The first module called may be a transform, and a GAN has two models.

    `on_found` is called before a model's first call, and `infer` makes each call without
    gradients."""

    def __init__(
        self,
        optimizers: Optimizers,
        inference: Inference,
        on_found: Callable[[], None],
        infer: Call,
        patches: MonkeyPatches,
    ) -> None:
        self._optimizers, self._patches = optimizers, patches
        self._inference, self._on_found, self._infer = inference, on_found, infer
        # Whether a module that was called before training has trained weights.
        self._trainable: IdentityMap[bool] = IdentityMap()
        self._found: IdentityMap[None] = IdentityMap()
        self._called: IdentityMap[None] = IdentityMap()
        self._actions: list[Callable[[Route], None]] = []
        self._built_at: dict[int, list[callsites.Position]] = {}
        self._watching = MonkeyPatches("model search")
        self._watch: Replacement | None = None
        # With no optimizer to go by, any weight counts once the script is known to train.
        self.script_trains = False
        patches.call_before(nn.Module, "__init__", self._construct)
        patches.on_undo("the search for models", lambda: self.watch(False))

    def routes(self) -> list[Route]:
        return [route for module in self._found.objects() if (route := Route.of(module))]

    def for_each(self, action: Callable[[Route], None], patches: MonkeyPatches) -> None:
        """Calls `action` for each model that is known, and before the first call of a later one."""
        self._actions.append(action)
        patches.on_undo("the models to come", lambda: self._actions.remove(action))
        for route in self.routes():
            action(route)

    def called(self) -> list[nn.Module]:
        """All the outermost modules of the first steps, trained or not."""
        return self._called.objects()

    def weights(self) -> list[torch.Tensor]:
        return [weight for module in self._found.objects() for weight in module.parameters()]

    def site(self) -> str | None:
        """Where the first model is built."""
        first = (position for each in self._found.objects()[:1] for position in self.built_at(each))
        return next((callsites.place(file, line) for file, line, _ in first), None)

    def built_at(self, module: nn.Module) -> list[callsites.Position]:
        """The user's lines that built a module, innermost first."""
        return self._built_at.get(id(_unwrapped(module)), [])

    def watch(self, on: bool) -> None:
        """Looking at every module's call costs time, so it is done for the first steps only."""
        if not on:
            self._watching.undo()
            self._watch = None
        elif self._watch is None:
            plain_call = nn.Module.__call__

            def watched_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling() or self._watch is None or _is_wrapper(module):
                    return plain_call(module, *args, **kwargs)
                # The modules inside this one are no models of their own.
                watch = self._watch
                watch.lift()
                try:
                    guard.run(self._consider, module, (args, kwargs))
                    return self.call_outermost(plain_call, module, args, kwargs)
                finally:
                    watch.reinstall()

            self._watch = self._watching.set(nn.Module, "__call__", watched_call)

    def call_outermost(self, call: Call, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Makes each call that the watch sees. A trial may wrap this."""
        return call(module, *args, **kwargs)

    def unwatched(self, call: Call, *args: Any) -> Any:
        """Loads with the search off: transforms are modules too, and each would be slowed."""
        watch = self._watch
        if watch is None or not watch.is_in_place:
            return call(*args)
        watch.lift()
        try:
            return call(*args)
        finally:
            watch.reinstall()

    def _construct(self, module: nn.Module, *_: Any) -> None:
        if not torch.compiler.is_compiling() and not self.script_trains:
            self._built_at[id(module)] = list(callsites.builders(nn.Module))

    def _consider(self, module: nn.Module, inputs: Any) -> None:
        self._called[module] = None
        if not torch.is_grad_enabled():
            if not self.script_trains and module not in self._trainable:
                self._trainable[module] = self._is_new_model(module)
            if not self.script_trains and self._trainable.get(module):
                self._inference.note_before_training(inputs)
        elif self._is_new_model(module):
            self._on_found()
            self._found[module] = None
            self._inference.note_training(inputs)
            route = Route(module, self._infer, self._patches)
            for action in list(self._actions):
                action(route)

    def _is_new_model(self, module: nn.Module) -> bool:
        if module in self._found or Route.of(module):
            return False
        weights = {id(weight) for weight in module.parameters() if weight.requires_grad}
        parts = (part for model in self._found.objects() for part in model.modules())
        if not weights or any(module is part for part in parts):
            return False
        if not self._optimizers:
            return self.script_trains
        return any(id(weight) in weights for weight in self._optimizers.weights())
