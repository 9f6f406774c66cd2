"""Finds the layers that a lower precision harms, and keeps them in float32 where that cures it.

Layers are compared, and not the loss or the gradients. In bf16 the loss of a ruined model differs
by under 1%, while the gradients of a sound, untrained ResNet-50 keep a cosine of only 0.25.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

from ..base.monkey_patches import MonkeyPatches
from ..knobs.precision.runtime import keep_layers
from .errors import error, is_more_than_noise
from .model_call import HALF_TYPES, ModelCall, Place, Trace
from .targets import Targets

# TF32 has the mantissa of fp16.
_ROUNDS_LIKE = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float16}
# Each costs a call of the model. A model that needs more is harmed throughout.
_MOST_LAYERS = 4
# With fewer rows, a column is nearly constant by chance.
_FEWEST_ROWS = 8
# The most that rounding may add to a prediction, as a share of the targets' standard deviation.
# Targets with a mean of 0 get a third of the first share from bf16. The second holds for what a
# last layer in float32 still gets from the layers before it.
_OUTPUT_ERROR, _HIDDEN_ERROR = 0.005, 0.02
# Rounding errs by this share of the type's `eps` on average.
_MEAN_ROUNDING = 0.2


class _Harm(NamedTuple):
    why: str
    # The harm comes from the layer at this place, or from an earlier one.
    place: Place


class PrecisionCheck:
    """Checks one model. The layers that it keeps in float32 stay so until `patches` is undone."""

    def __init__(
        self, call: ModelCall, precision: str, may_keep: bool, patches: MonkeyPatches
    ) -> None:
        self._call, self._precision = call, precision
        self._patches = patches.part("layers in float32")
        # The copies that `DataParallel` makes would not keep them.
        self._may_keep = may_keep and not isinstance(call.model, nn.DataParallel)
        self._layers = dict(call.model.named_modules())
        self._trace = Trace()
        # The first harm that was found, and the layers that cure all harms if `is_cured`.
        self.harm: str | None = None
        self.float32_layers: list[str] = []
        self.is_cured = True

    def check_layers(self, growth: float | None) -> None:
        """Later inputs may be `growth` times as large, where the type's range is in doubt."""
        exact = self._call.trace("fp32")
        # The model's own randomness, such as a variational layer's.
        redrawn = self._call.trace("fp32", seed=1)
        while self.is_cured:
            self._trace = self._call.trace(self._precision)
            harm = self._lost_column(exact) or self._jump(exact, redrawn) or self._half_loss()
            harm = harm or (self._overflow(growth) if growth else None)
            if harm is None:
                return
            self._cure(harm)

    def check_targets(self, targets: Targets) -> None:
        """An untrained model's outputs are near 0, so its layers do not show this harm yet."""
        rounding = _MEAN_ROUNDING * torch.finfo(_ROUNDS_LIKE[self._precision]).eps
        if not self._trace.samples or rounding * targets.offset <= _OUTPUT_ERROR:
            return
        why = f"the targets lie {targets.offset:.0f} standard deviations from 0, where it is coarse"
        outputs = {place: each for place, each in self._trace.samples.items() if place.is_output}
        heads = [place for place, each in outputs.items() if each.shape.numel() == targets.size]
        earlier = self._back_from([*outputs, *heads][-1])
        weighted = (each for each in earlier if each.is_output and self._inputs_summed(each))
        if (last := next(weighted, None)) is None:
            last = list(outputs)[-1]
        hidden_error = rounding * targets.left_to_learn / math.sqrt(self._inputs_summed(last) or 1)
        self._may_keep &= hidden_error <= _HIDDEN_ERROR
        if not (self._may_keep and last.layer in self.float32_layers):
            self._cure(_Harm(why, last))

    def _inputs_summed(self, place: Place) -> int:
        """How many inputs the layer's own matrix sums for each output, or 0 if it has none."""
        weights = self._layers[place.layer].parameters(recurse=False)
        return next((each.shape[1:].numel() for each in weights if each.dim() > 1), 0)

    def _cure(self, harm: _Harm) -> None:
        self.harm = self.harm or harm.why
        rounding = (each.layer for each in self._back_from(harm.place) if self._rounds(each))
        layer = next(rounding, None)
        others = {each.layer for each in self._trace.samples if self._rounds(each)} - {layer}
        has_room = len(self.float32_layers) < _MOST_LAYERS and bool(others)
        if layer is None or not (self._may_keep and has_room):
            self.is_cured = False
            self._patches.undo()
        else:
            self.float32_layers.append(layer)
            keep_layers(self._call.model, [layer], self._patches)

    def _back_from(self, place: Place) -> Iterator[Place]:
        places = list(self._trace.samples)
        return reversed(places[: places.index(place) + 1])

    def _rounds(self, place: Place) -> bool:
        """Whether this is the output of a layer that itself computes in half precision."""
        samples, layer = self._trace.samples, self._layers[place.layer]
        if not (place.is_output and place.layer and samples[place].dtype in HALF_TYPES):
            return False
        taken = samples.get(place._replace(is_output=False))
        halves = not layer._modules and taken is not None and taken.dtype not in HALF_TYPES
        is_new = place.layer not in self.float32_layers
        return is_new and (halves or self._inputs_summed(place) > 0)

    def _lost_column(self, exact: Trace) -> _Harm | None:
        """One feature of a table can be lost, such as a year, with little error in the layer."""
        if exact.first_linear is None:
            return None
        name, table = exact.first_linear
        place = Place(name, True, 0)
        is_exempt = name in self.float32_layers or place not in self._trace.samples
        if is_exempt or len(table) < _FEWEST_ROWS:
            return None
        moved = (table.to(_ROUNDS_LIKE[self._precision]).float() - table).std(0)
        share, column = (moved / table.std(0)).nan_to_num(0.0, 0.0).max(0)
        if not is_more_than_noise(share.item(), 0.0):
            return None
        why = f"it blurs the values in column {column.item()} of the input to {self._name(name)}"
        return _Harm(why, place)

    def _jump(self, exact: Trace, redrawn: Trace) -> _Harm | None:
        noise = 0.0
        for place, sample in self._trace.samples.items():
            own, other = exact.samples.get(place), redrawn.samples.get(place)
            if own is None or other is None or not sample.shape == own.shape == other.shape:
                continue
            noise, found = max(noise, error(other, own)), error(sample, own)
            if is_more_than_noise(found, noise):
                if math.isinf(found):
                    return _Harm(f"{self._describe(place)} overflows in it", place)
                moved = f"it moves {self._describe(place)} by {found:.0%}"
                return _Harm(f"{moved} of the spread between samples", place)
            noise = max(noise, found)
        return None

    def _half_loss(self) -> _Harm | None:
        if not self._trace.has_half_loss:
            return None
        return _Harm("the model would compute its own loss in it", list(self._trace.samples)[-1])

    def _overflow(self, growth: float) -> _Harm | None:
        for place, sample in self._call.trace(self._precision, scale=growth).samples.items():
            usual = self._trace.samples.get(place)
            if usual is not None and usual.is_finite and not sample.is_finite:
                subject = self._describe(place)
                return _Harm(f"{subject} may overflow in it on the data's largest values", place)
        return None

    def _describe(self, place: Place) -> str:
        return f"the {'output of' if place.is_output else 'input to'} {self._name(place.layer)}"

    def _name(self, layer: str) -> str:
        return f"layer `{layer}` ({type(self._layers[layer]).__name__})" if layer else "the model"
