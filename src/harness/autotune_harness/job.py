"""Joins the knobs to the running script, for a trial and for a real run alike."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import compiling, cuda, layout, scaling
from .loaders import Loaders
from .models import Models, Route
from .optimizers import Optimizers
from .patching import Call, precede, wrap
from .precision import Precision
from .settings import Config, Readback
from .threads import Threads
from .timeline import Timeline

# A second model may first be called a few passes after the first, as in a GAN.
_WATCHED_PASSES = 16


class Listener:
    """Hears what the training loop does."""

    def before_backward(self) -> None:
        """A backward pass is about to start."""

    def backward(self, loss: torch.Tensor | None) -> None:
        """A backward pass has ended."""

    def update(self) -> None:
        """An optimizer has stepped, or its scaler has skipped the step."""

    def evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the model in evaluation mode."""
        return call(*args, **kwargs)

    def adopt(self, model: nn.Module, call: Call) -> Call:
        """A model has been found. Returns what runs it from now on."""
        return call


class Job:
    """Only takes notes until `configure`. `approach` is called when training is about to need the
    knobs: with False before the model's first call, and with True where it cannot wait."""

    def __init__(self, approach: Callable[[bool], None]) -> None:
        self._approach = approach
        self.config: Config = {}
        self.listener = Listener()
        self.device = torch.device("cpu")
        self.timeline = Timeline()
        self.threads = Threads()
        self.loaders = Loaders()
        self.optimizers = Optimizers(self._look_for_models)
        self._compiler = compiling.Compiler()
        self._models = Models(self.optimizers, self._adopt)
        self._scaler = scaling.LossScaler()
        self._passes = 0
        self._in_backward = False
        self._gradients_by_hand = False
        self._configured = False
        self._unscaled_loss: Any = None
        wrap(torch.autograd, "backward", self._approach_backward)
        wrap(nn.parallel.DistributedDataParallel, "__init__", self._distribute)
        register_optimizer_step_pre_hook(self._before_update)

    def configure(self, config: Config, loader_key: str | None, listener: Listener) -> None:
        self.config, self.listener, self._configured = config, listener, True
        self.threads.settle(config.get("threads"))
        self.loaders.configure(config, loader_key)
        self._precision = Precision(config.get("precision"))
        self._layout = layout.Layout(self.optimizers, config.get("channels_last"))
        self._compiler.wanted = config.get("compile")
        self._untraced_backward = torch.compiler.disable(self._backward)
        self._untraced_update = torch.compiler.disable(lambda: self.listener.update())
        register_optimizer_step_post_hook(self._after_update)
        wrap(torch.amp.GradScaler, "scale", self._scale)
        precede(torch.amp.GradScaler, "update", self._updated)
        os.register_at_fork(after_in_child=self._stand_down)

    @property
    def needs_waiting_for(self) -> bool:
        """The device works behind the host, and the timeline cannot follow it."""
        return self.device.type not in ("cpu", "cuda")

    def wait_for_device(self) -> None:
        getattr(torch, self.device.type).synchronize()

    def read_back(self) -> Readback:
        into = Readback()
        on_cuda = self.device.type == "cuda"
        weights = self._models.weights()
        into.note("threads", torch.get_num_threads())
        reason = None if on_cuda else "cuDNN runs on CUDA devices only"
        into.note("cudnn_benchmark", bool(torch.backends.cudnn.benchmark), reason)
        self._precision.read_back(self.device, into)
        self._compiler.read_back(self.device, into)
        layout.read_back(weights, into)
        self.optimizers.read_back(into)
        into.site("model", self._models.site())
        # With no optimizer there is no way to skip a step that overflowed.
        unscalable = not self.optimizers or scaling.updates_during_backward(weights)
        if unscalable and into.effective["precision"] == self.config.get("precision") == "fp16":
            into.effective["precision"] = "fp16 without loss scaling"
        if not weights:
            for knob in ("precision", "compile", "channels_last"):
                into.inert[knob] = "no torch module with trained weights is called in eager code"
        return into

    def _after_update(self, optimizer: Any, *_: Any) -> None:
        self._scaler.after_update(optimizer)
        self._updated()

    def _updated(self, *_: Any) -> None:
        """Hiding from a step that the script compiles costs time, so it is done only then."""
        (self._untraced_update if self._compiler.wraps_steps else self.listener.update)()

    def _stand_down(self) -> None:
        self.listener = Listener()
        self._models.watch(False)

    def _look_for_models(self) -> None:
        self._passes = 0
        self._models.watch(True)

    def _distribute(
        self, original: Call, wrapper: Any, /, module: nn.Module, *args: Any, **kwargs: Any
    ) -> None:
        """DDP lays out its gradients as the weights are when it is built."""
        self._approach(True)
        self._layout.convert(module)
        original(wrapper, module, *args, **kwargs)

    def _adopt(self, module: nn.Module) -> Call | None:
        self._approach(False)
        if not self._configured:
            # The server is moving on to a later fork point.
            return self._models.forget
        weight = next(weight for weight in module.parameters() if weight.requires_grad)
        self.device = weight.device
        if "cudnn_benchmark" in self.config:
            torch.backends.cudnn.benchmark = self.config["cudnn_benchmark"]
        call, eager = self._compiler.adopt(module)
        afterwards = self._precision.adopt(module, weight, eager)
        call = self._precision.around(call, weight.device.type)
        call = self._layout.around(module, call)
        call = self.listener.adopt(module, call)
        # Through `vars`, because a compiled wrapper passes assignments on to the inner module.
        vars(module)["_compiled_call_impl"] = Route(module, call, self._evaluate)
        return afterwards

    def _evaluate(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        return self.listener.evaluate(call, *args, **kwargs)

    def _scale(self, original: Call, scaler: Any, outputs: Any) -> Any:
        if scaler.is_enabled():
            self._unscaled_loss = outputs
        return original(scaler, outputs)

    def _approach_backward(self, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        if not self._models.trains:
            self._approach(True)
        backward = self._untraced_backward if self._compiler.wraps_steps else self._backward
        return backward(original, *args, **kwargs)

    def _backward(self, original: Call, /, tensors: Any, *args: Any, **kwargs: Any) -> None:
        # Activation checkpointing starts passes of its own inside the script's.
        if self._in_backward:
            original(tensors, *args, **kwargs)
            return
        by_script, self._unscaled_loss = self._unscaled_loss, None
        self._gradients_by_hand = False
        self.listener.before_backward()
        self._in_backward = True
        try:
            if self._precision.needs_scaling and by_script is None and self.optimizers:
                names = ("grad_tensors", "retain_graph", "create_graph", "grad_variables", "inputs")
                weights = self._models.weights() if self._new else []
                options = {**dict(zip(names, args)), **kwargs}
                self._scaler.backward(original, self.optimizers, weights, tensors, **options)
            else:
                original(tensors, *args, **kwargs)
        finally:
            self._in_backward = False
        loss = tensors if by_script is None else by_script
        self._passed(loss[0] if isinstance(loss, (list, tuple)) else loss)

    @property
    def _new(self) -> bool:
        return self._passes < _WATCHED_PASSES

    def _passed(self, loss: Any) -> None:
        tensor = loss if isinstance(loss, torch.Tensor) else None
        if self._new:
            self._passes += 1
            self._models.trains = True
            # In a step that the script compiles whole there is no call to see, and the end of the
            # watch makes it compile again.
            hidden = compiling.graphs() > 0 and not self._models.weights()
            self._models.watch(self._new and not hidden)
            self.optimizers.fuse(self.config.get("fused_optimizer"))
            if tensor is not None and self.device.type == "cpu":
                self.device = tensor.device
            self.timeline.follow(cuda.cards_in_use())
        self.listener.backward(tensor if tensor is not None and tensor.numel() == 1 else None)

    def _before_update(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if not callable(closure):
            if not self._models.trains or self._gradients_by_hand:
                self._pass_by_hand()
            self._scaler.before_update(optimizer)
            return None

        # Lightning runs the forward and backward passes inside the optimizer's step.
        def checked() -> Any:
            loss = closure()
            self._scaler.before_update(optimizer)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": checked}
        return (args[0], checked, *args[2:]), kwargs

    def _pass_by_hand(self) -> None:
        """A script that fills the gradients from `autograd.grad` never calls `backward`."""
        self._gradients_by_hand = any(
            weight.grad is not None for weight in self.optimizers.weights()
        )
        if self._gradients_by_hand:
            if not self._models.trains:
                self._approach(True)
            self.listener.before_backward()
            self._passed(None)
