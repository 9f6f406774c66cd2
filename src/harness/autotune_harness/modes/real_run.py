"""Applies the winning settings for the whole of a real training run, and records its steps.

Whatever goes wrong in the harness, the training goes on.
"""

from __future__ import annotations

from typing import Any

import torch

from ..base import env, guard, log
from ..base.monkey_patches import Call, MonkeyPatches
from ..knobs.active import KINDS, ActiveKnobs
from ..knobs.loader_knob import LoaderKnob
from ..loop.hooks import LoopHooks
from ..loop.iterators import Iterators
from ..loop.listener import Listener
from ..loop.loaders import Origin
from ..loop.route import Route
from ..loop.tracked_loader import TrackedLoader
from ..protocol.message import decode
from ..protocol.real_run import Settings
from ..pytorch import errors
from ..reporting import failures
from ..reporting.run_recorder import RunRecorder
from ..standalone.worker_guard import WorkerGuard

# By then the model has been called with its knobs, even if no optimizer pointed to it.
_CHECKED_PASS = 2


class RealRun(Listener):
    def __init__(self, settings: str) -> None:
        self._settings: Settings = decode(settings, [Settings])
        config = self._settings.config
        of_loader = [name for name in config if issubclass(KINDS.get(name, object), LoaderKnob)]
        self._loader_config = {name: config[name] for name in of_loader}
        self._model_config = {name: config[name] for name in config if name not in of_loader}
        self._patches = MonkeyPatches("real run")
        self._has_loader_knobs = False
        self._training = self._loader_found = self._turned_off = False

    def attach(self) -> None:
        guard.handler = self._turn_off
        guard.run(self._attach)

    def _attach(self) -> None:
        self._loop = loop = LoopHooks(self._begin_training, self._patches)
        loop.loaders.training_key = self._settings.loader_key
        self._knobs = ActiveKnobs(loop, self._patches, self._settings.float32_layers)
        self._knobs.image_size.own_size = self._settings.own_image_size
        # The loader's knobs apply from the start, since the script may use its batch size.
        self._knobs.apply(self._loader_config)
        self._has_loader_knobs = True
        settings, patches = self._settings, self._patches
        self._validation: list[Origin] = []
        loop.loaders.override(self._is_for_validation, settings.validation_config, patches)
        self._recorder = RunRecorder(loop, self._settings.socket, self._patches)
        Iterators(loop, self, TrackedLoader, self._patches)
        picks = self._was_made_persistent, self._was_given_workers
        WorkerGuard(*picks, settings.data_is_checked).install(patches.wrap)

    def restart(self, tracked: TrackedLoader, loader: Any, build: Call) -> None:
        if tracked.origin and self._loop.loaders.has_training_key(loader, tracked.origin):
            self._loop.loaders.training = tracked.origin
            self._loader_found = True
            self._begin_training()
        self._recorder.restart(tracked, loader, build)

    def fetch(self, tracked: TrackedLoader, iterator: Any, take: Call) -> Any:
        return self._recorder.fetch(tracked, iterator, take)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        if self._loop.backward_passes != _CHECKED_PASS:
            return
        config, effective = self._model_config, self._knobs.read()
        missed = [name for name in config if effective.get(name, config[name]) != config[name]]
        if self._settings.loader_key is not None and not self._loader_found:
            missed += sorted(self._loader_config)
        if missed:
            log.say(
                f"could not set {', '.join(missed)}. The script or the machine has changed since "
                "it was tuned; tune it again."
            )

    def _was_made_persistent(self, loader: Any) -> bool:
        if "persistent_workers" not in self._loader_config:
            # A placeholder in the command may reach any loader.
            return self._settings.workers["persists"]
        return self._loop.loaders.own_options(loader).get("persistent_workers") is False

    def _was_given_workers(self, loader: Any) -> bool:
        if "num_workers" not in self._loader_config:
            return self._settings.workers["starts"]
        return self._loop.loaders.own_options(loader).get("num_workers") == 0

    def _is_for_validation(self, _loader: Any, origin: Origin) -> bool:
        """A trainer builds its validation loader anew for each round."""
        if origin.key in self._settings.validation_keys and origin not in self._validation:
            self._validation.append(origin)
        alike = any(origin.is_like(each) for each in self._validation)
        return alike and not self._loop.loaders.is_training(origin)

    def _begin_training(self) -> None:
        if not self._training:
            self._training = True
            env.leave_children_alone()
            self._loop.activate()
            self._knobs.apply(self._model_config)
            self._knobs.catch_late_refusals(self._give_up)
            self._loop.models.for_each(self._watch_for_refusals, self._patches)
            self._loop.subscribe(self, self._patches)

    def _watch_for_refusals(self, route: Route) -> None:
        route.on_error(self._recover, self._patches)

    def _recover(self, error: Exception, retry: Call) -> Any:
        """A knob that suits the training step may not suit a call that no trial reached."""
        refused = failures.refused_knobs(error, self._model_config)
        if errors.is_out_of_memory(error) or not refused:
            raise error
        # If this fails too, the error is the script's own, and the knobs stay.
        result = retry()
        for name in refused:
            self._give_up(name, error)
        return result

    def _give_up(self, name: str, error: Exception) -> None:
        if name in self._model_config:
            why = errors.cause(error)
            log.say(f"{name} is now as the script has it, since torch refused it ({why})")
            del self._model_config[name]
            self._knobs.undo(name)

    def _turn_off(self, error: Exception) -> None:
        """The batch size stays, since the script has built its schedules on it."""
        if self._turned_off:
            return
        self._turned_off = True
        log.say(
            "an error in autotune has turned it off, and the training goes on without its "
            f"settings and its record ({errors.cause(error)})"
        )
        # Knobs are applied only once training has begun.
        for name in self._model_config if self._training else ():
            self._knobs.undo(name)
        # Without their guard, added workers could change the data.
        for name in ("num_workers", "persistent_workers") if self._has_loader_knobs else ():
            self._knobs.undo(name)
        self._patches.undo()
