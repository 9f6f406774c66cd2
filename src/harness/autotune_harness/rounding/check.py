"""Runs the checks that a trial is asked for in its first steps, and reports what they find."""

import contextlib
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import torch

from ..base.monkey_patches import Call, MonkeyPatches
from ..knobs.active import ActiveKnobs
from ..knobs.fused_attention.runtime import fusers
from ..loop.hooks import LoopHooks
from ..loop.listener import Listener
from ..loop.optimizers import is_fused
from ..loop.route import Route
from ..protocol.trial import Rounding
from ..pytorch import errors
from ..reporting.reporter import Reporter
from . import attention, compiled, value_range
from .fused import UpdateCheck
from .model_call import ModelCall
from .precision import PrecisionCheck
from .targets import TargetWatch

PRECISION, COMPILE, FUSED = "precision", "compile", "fused_optimizer"
ATTENTION = "fused_attention"


class RoundingCheck(Listener):
    """`on_work` is called in each step that a check has made longer."""

    def __init__(
        self,
        loop: LoopHooks,
        reporter: Reporter,
        knobs: ActiveKnobs,
        on_work: Callable[[], None],
        patches: MonkeyPatches,
    ) -> None:
        self._loop, self._reporter, self._knobs, self._patches = loop, reporter, knobs, patches
        self._asked, self._on_work = reporter.start.check_rounding, on_work
        # For each knob, the first harm that nothing cures.
        self._harms: dict[str, str | None] = {}
        # The checks by the model's number. A GAN's second model is first called after a step.
        self._models: dict[int, PrecisionCheck | None] = {}
        self._targets, self._watching = TargetWatch(), patches.part("the watch for targets")
        # The ids of the optimizers of which an update has been checked.
        self._checked: set[int] = set()
        self._update: UpdateCheck | None = None
        self._has_news, self._took_s = False, dict.fromkeys(self._asked, 0.0)
        if PRECISION in self._asked or COMPILE in self._asked:
            loop.models.for_each(self._wait_for_call, patches)
        # The classes of the attention layers that have been checked.
        self._layers: set[type] = set()
        for fuser in fusers() if ATTENTION in self._asked else ():
            patches.wrap(fuser, "fused", self._check_attention)
        loop.subscribe(self, patches)

    def before_backward(self) -> None:
        self._watching.undo()
        if not self._has_news:
            return
        latest = next(reversed(self._models.values()))
        if latest is not None and latest.is_cured and self._targets.furthest is not None:
            latest.check_targets(self._targets.furthest)
        self._has_news, self._targets.furthest = False, None
        for knob in self._asked.keys() - {FUSED, ATTENTION}:
            self._report(knob)

    def before_update(self, optimizer: Any) -> None:
        if FUSED not in self._asked or not is_fused(optimizer) or torch.compiler.is_compiling():
            return
        # A loss scaler has the optimizer skip the updates whose gradients have overflowed.
        if id(optimizer) not in self._checked and not getattr(optimizer, "found_inf", False):
            self._checked.add(id(optimizer))
            with self._checking(FUSED):
                self._update = UpdateCheck(optimizer)

    def after_update(self, optimizer: Any) -> None:
        if self._update is not None or self._harms.get(FUSED):
            update, self._update = self._update, None
            if update is not None:
                self._harms[FUSED] = self._harms.get(FUSED) or update.harm()
            self._report(FUSED)

    def _check_attention(
        self, fused: Call, eager: Call, layer: Any, inputs: tuple[Any, ...], /, **options: Any
    ) -> Any:
        if type(layer) not in self._layers:
            self._layers.add(type(layer))
            with self._checking(ATTENTION):
                harm = attention.harm(fused, eager, layer, inputs, options)
                self._harms[ATTENTION] = self._harms.get(ATTENTION) or harm
            self._report(ATTENTION)
        return fused(eager, layer, inputs, **options)

    def _wait_for_call(self, route: Route) -> None:
        once = self._patches.part("the check of rounding")
        number, precision = self._loop.models.routes().index(route), self._knobs.precision

        def first_call(call: Call, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled():
                return call(*args, **kwargs)
            once.undo()
            self._check_call(number, ModelCall(route.uncompiled, (args, kwargs), precision), call)
            output = call(*args, **kwargs)
            if PRECISION in self._asked:
                self._targets.watch(self._watching)
            return output

        route.wrap("rounding", first_call, once)

    def _check_call(self, number: int, repeated: ModelCall, call: Call) -> None:
        self._models[number], self._has_news = None, True
        if PRECISION in self._asked:
            self._watching.undo()
            self._targets.watch(self._watching)
            with self._checking(PRECISION):
                self._models[number] = self._check_precision(repeated)
        # A compiler would trace the watch, and compile again once it is gone.
        self._watching.undo()
        if COMPILE in self._asked:
            precision = self._reporter.start.config.get(PRECISION) or self._knobs.precision.in_use()
            with self._checking(COMPILE):
                harm = compiled.harm(repeated, call, precision)
                self._harms[COMPILE] = self._harms.get(COMPILE) or harm

    def _check_precision(self, call: ModelCall) -> PrecisionCheck:
        precision = self._asked[PRECISION]
        # A placeholder's value goes to the script's own option, and comes with no patch.
        may_keep = PRECISION in self._reporter.start.config
        check = PrecisionCheck(call, precision, may_keep, self._patches)
        is_narrow = precision == "fp16"
        growth = value_range.growth(call.inputs, self._loop.loaders) if is_narrow else None
        check.check_layers(growth)
        return check

    @contextlib.contextmanager
    def _checking(self, knob: str) -> Iterator[None]:
        self._on_work()
        began = perf_counter()
        try:
            yield
        except Exception as error:
            if errors.is_out_of_memory(error):
                raise
            self._harms[knob] = f"it could not be checked ({errors.cause(error)})"
        self._took_s[knob] += perf_counter() - began

    def _report(self, knob: str) -> None:
        found = Rounding(knob, self._harms.get(knob), [], self._took_s[knob])
        checks = {number: each for number, each in self._models.items() if each and each.harm}
        if knob == PRECISION and checks and not found.harm:
            uncured = [each for each in checks.values() if not each.is_cured]
            found.harm = (uncured or list(checks.values()))[0].harm
            found.float32_layers = [
                checks[number].float32_layers if number in checks else []
                for number in range(0 if uncured else max(checks) + 1)
            ]
        self._reporter.send(found)
