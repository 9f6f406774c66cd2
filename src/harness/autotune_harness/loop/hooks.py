"""Finds the objects of the script's training, and tells listeners what it does with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..base import callsites, guard
from ..base.monkey_patches import Call, MonkeyPatches
from ..pytorch import compiler, cuda
from ..pytorch.anomalies import AnomalyCalls
from ..pytorch.device import Device, device_at
from ..pytorch.timeline import Timeline
from .exports import step_aside_for_exports
from .inference import Inference, Purpose
from .listener import Listener
from .loaders import Loaders
from .models import Models
from .optimizers import Optimizers
from .route import Route
from .tracked_loader import TrackedLoader

# A second model may first be called a few passes after the first, as in a GAN.
_WATCHED_PASSES = 16
_EVENT_AFTER = {Purpose.EVALUATION: "after_evaluation", Purpose.COLLECTING: "after_collecting"}


class LoopHooks:
    """Only takes notes until `activate`, so that a fork server can still be forked.

    `before_training` is called when training is about to need the knobs, as before a model's first
    call.
    """

    def __init__(self, before_training: Callable[[], None], patches: MonkeyPatches) -> None:
        self._before_training, self._patches = before_training, patches
        self._set_listeners([])
        self.device: Device = device_at(torch.device("cpu"))
        self.timeline = Timeline(patches)
        self.loaders = Loaders(patches)
        self.optimizers = Optimizers(self._look_for_models, patches)
        self.compile_calls = compiler.CompileCalls(patches)
        self.anomaly_calls = AnomalyCalls(patches)
        self.inference = Inference()
        self.models = Models(self.optimizers, self.inference, before_training, self._infer, patches)
        # The loader whose batches are the steps, once a tracker has found it.
        self.loader: TrackedLoader | None = None
        # The script's own `GradScaler` has scaled the loss of the running backward pass.
        self.script_scales_loss = False
        self.backward_passes = 0
        # The backward passes since the latest optimizer was built, counted while it is new.
        self._passes = 0
        self._in_backward = self._gradients_by_hand = False
        self._unscaled_loss: Any = None
        self.models.for_each(self._note_device, patches)
        step_aside_for_exports(self.models, patches)
        patches.wrap(torch.autograd, "backward", self._on_backward)
        patches.wrap(nn.parallel.DistributedDataParallel, "__init__", self._distribute)
        patches.lasting_hook(register_optimizer_step_pre_hook, self._on_step)

    def activate(self) -> None:
        patches = self._patches
        self._untraced_backward = torch.compiler.disable(self._backward)
        self._untraced_updated = torch.compiler.disable(self._updated)
        patches.lasting_hook(register_optimizer_step_post_hook, self._after_step)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        patches.call_before(torch.amp.GradScaler, "update", lambda *_: self._after_step(None))
        patches.after_fork(self._disable_in_child)

    def subscribe(self, listener: Listener, patches: MonkeyPatches) -> None:
        """Listeners hear of an event in the order in which they subscribed."""

        def undo() -> None:
            self._set_listeners([each for each in self._listeners if each is not listener])

        self._set_listeners([*self._listeners, listener])
        patches.on_undo(f"the loop's events, for {type(listener).__name__}", undo)

    def rewind(self, is_in_loop: Callable[[list[callsites.Position]], bool]) -> None:
        """The training loop is about to start again from its first turn."""
        self.loaders.rewind(is_in_loop)
        self.loader, self.backward_passes, self._unscaled_loss = None, 0, None
        self.timeline.follow(cuda.cards_in_use())

    @property
    def is_new(self) -> bool:
        """An optimizer was built only a few backward passes ago, so more models may turn up."""
        return self._passes < _WATCHED_PASSES

    def mark_on_device(self) -> float:
        """The time at which the device has done all that it was given so far."""
        if self.device.must_be_waited_for:
            self.device.synchronize()
        return self.timeline.mark()

    def run_backward(self, original: Call, losses: Any, /, *args: Any, **kwargs: Any) -> None:
        """Runs each outermost backward pass. A knob may wrap this."""
        original(losses, *args, **kwargs)

    def _set_listeners(self, listeners: list[Listener]) -> None:
        """An event costs nothing for the listeners that do not override it."""
        self._listeners = listeners
        self._handlers = {
            event: [
                getattr(each, event)
                for each in listeners
                if getattr(type(each), event) is not default
            ]
            for event, default in vars(Listener).items()
            if not event.startswith("_")
        }

    def _disable_in_child(self) -> None:
        self._set_listeners([])
        self.models.watch(False)

    def _look_for_models(self) -> None:
        self._passes = 0
        self.models.watch(True)

    def _note_device(self, route: Route) -> None:
        self.device = device_at(route.first_weight().device)

    def _distribute(
        self, original: Call, wrapper: Any, /, module: nn.Module, *args: Any, **kwargs: Any
    ) -> None:
        self._before_training()
        for notify in self._handlers["before_distributing"]:
            notify(module)
        original(wrapper, module, *args, **kwargs)

    def _infer(self, module: nn.Module, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        has_loader = self.loaders.training is not None
        purpose = guard.run(self.inference.purpose, module, (args, kwargs), has_loader)
        if purpose is Purpose.EVALUATION:
            for notify in self._handlers["before_evaluation"]:
                notify()
        try:
            return call(*args, **kwargs)
        finally:
            for notify in self._handlers.get(_EVENT_AFTER.get(purpose, ""), ()):
                notify()

    def _scale(self, original: Call, scaler: Any, outputs: Any) -> Any:
        if scaler.is_enabled():
            self._unscaled_loss = outputs
        return original(scaler, outputs)

    def _on_backward(self, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        if not self.models.script_trains:
            self._before_training()
        # `torch.compiler.disable` adds overhead, so it is used only where a step may be compiled.
        backward = self._untraced_backward if self.compile_calls.of_a_function else self._backward
        return backward(original, *args, **kwargs)

    def _backward(self, original: Call, /, tensors: Any, *args: Any, **kwargs: Any) -> None:
        # Activation checkpointing starts passes of its own inside the script's.
        if self._in_backward:
            original(tensors, *args, **kwargs)
            return
        unscaled, self._unscaled_loss = self._unscaled_loss, None
        self.script_scales_loss, self._gradients_by_hand = unscaled is not None, False
        self._begin_pass()
        self._in_backward = True
        try:
            self.run_backward(original, tensors, *args, **kwargs)
        finally:
            self._in_backward = False
        loss = tensors if unscaled is None else unscaled
        self._end_pass(loss[0] if isinstance(loss, (list, tuple)) else loss)

    def _begin_pass(self) -> None:
        for notify in self._handlers["before_backward"]:
            notify()

    def _end_pass(self, loss: Any) -> None:
        tensor = loss if isinstance(loss, torch.Tensor) else None
        self.backward_passes += 1
        self.inference.end_run()
        if self.is_new:
            self._passes += 1
            self.models.script_trains = True
            # In a step that the script compiles whole there is no call to see, and the end of the
            # watch makes it compile again.
            hidden = compiler.graphs() > 0 and not self.models.weights()
            self.models.watch(self.is_new and not hidden)
            if tensor is not None and self.device.is_synchronous:
                self.device = device_at(tensor.device)
            self.timeline.follow(cuda.cards_in_use())
        single = tensor if tensor is not None and tensor.numel() == 1 else None
        for notify in self._handlers["after_backward"]:
            notify(single)
        if not self.optimizers:
            self._updated(None)

    def _on_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if not callable(closure):
            if not self.models.script_trains or self._gradients_by_hand:
                self._pass_by_hand()
            self._begin_update(optimizer)
            return None

        # Lightning runs the forward and backward passes inside the optimizer's step.
        def closure_then_update() -> Any:
            loss = closure()
            guard.run(self._begin_update, optimizer)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": closure_then_update}
        return (args[0], closure_then_update, *args[2:]), kwargs

    def _begin_update(self, optimizer: Any) -> None:
        for notify in self._handlers["before_update"]:
            notify(optimizer)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        (self._untraced_updated if self.compile_calls.of_a_function else self._updated)(optimizer)

    def _updated(self, optimizer: Any) -> None:
        for notify in self._handlers["after_update"]:
            notify(optimizer)

    def _pass_by_hand(self) -> None:
        """A script that fills the gradients from `autograd.grad` never calls `backward`."""
        self._gradients_by_hand = any(each.grad is not None for each in self.optimizers.weights())
        if self._gradients_by_hand:
            if not self.models.script_trains:
                self._before_training()
            self._begin_pass()
            self._end_pass(None)
