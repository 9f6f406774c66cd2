"""Runs the eager attention of transformers' models through that library's own `sdpa` function.

The model's configuration stays eager, and each call decides. So a script that asks for attention
weights still gets them, also late in its job.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any

import torch
from torch import nn

from .identity_map import IdentityMap
from .lasting_patches import LastingPatches, Patches
from .nested_tensors import convert_tensors

_MODEL_FILES = ("transformers.models.", "transformers_modules.")
_EAGER_FUNCTION = "eager_attention_forward"
WEIGHTS_ARE_READ = "the script reads the attention weights"


def fuse_attention() -> None:
    """Acts on the models that exist, and on those that are built later."""
    if not ATTENTION_FUSERS:
        ATTENTION_FUSERS.append(AttentionFuser(LastingPatches()))


class _MaskKind(Enum):
    CAUSAL, GENERAL, HIDES_ALL_KEYS = range(3)


class AttentionFuser:
    def __init__(self, patches: Patches, only_watches: bool = False) -> None:
        self._patches, self._only_watches = patches, only_watches
        self._files: set[str] = set()
        # All layers of a model get the same mask. Each has the version for which its kind holds.
        self._masks: IdentityMap[tuple[int, _MaskKind]] = IdentityMap()
        # For each layer that has been called eagerly, why its first call could not be fused.
        self.obstacles: IdentityMap[str | None] = IdentityMap()
        # Training has used weights that then had to be computed after all.
        self.was_needless = False
        for name in list(sys.modules):
            self._wrap_file(name)
        register = nn.modules.module.register_module_module_registration_hook
        patches.lasting_hook(register, self._note_layer)

    def fused(self, eager: Any, layer: Any, tensors: tuple[Any, ...], **options: Any) -> Any:
        """The attention's output. `tensors` are the query, the key, the value and the mask."""
        query, key, value, mask = tensors
        is_causal = mask is not None and self._kind_of(mask, query) is _MaskKind.CAUSAL
        if is_causal:
            mask = None
        elif mask is not None and mask.dtype != (dtype := _computing_type(query)):
            # The lowest float32 would become infinite in a narrower type.
            mask = mask.clamp(min=torch.finfo(dtype).min).to(dtype)
        function = _sdpa_function()
        shared = _argument_names(function) & _argument_names(eager)
        known = {name: each for name, each in options.items() if name in shared}
        known.update(is_causal=is_causal, dropout=_dropout_of(layer, options))
        return function(layer, query, key, value, mask, **known)[0]

    def _note_layer(self, parent: nn.Module, *_: Any) -> None:
        for kind in type(parent).__mro__:
            self._wrap_file(kind.__module__)

    def _wrap_file(self, name: str) -> None:
        if name.startswith(_MODEL_FILES) and name not in self._files and name in sys.modules:
            self._files.add(name)
            if _EAGER_FUNCTION in vars(file := sys.modules[name]):
                attend = functools.partial(self._attend, vars(file)[_EAGER_FUNCTION])
                self._patches.wrap(file, _EAGER_FUNCTION, attend)

    def _attend(self, eager: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The compiler fuses attention by itself.
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or len(args) not in (4, 5):
            return original(*args, **kwargs)
        layer, options = args[0], dict(kwargs)
        tensors = (*args[1:], options.pop("attention_mask", None))[:4]
        if self._only_watches and layer in self.obstacles:
            return original(*args, **kwargs)
        obstacle = self._obstacle(eager, layer, tensors, options)
        if layer not in self.obstacles and torch.is_grad_enabled():
            self.obstacles[layer] = obstacle
        mask = tensors[3]
        if obstacle is not None or self._only_watches:
            return original(*args, **kwargs)
        # A row that sees no key, as in a left-padded batch, gets other gradients from the kernel.
        if mask is not None and self._kind_of(mask, tensors[0]) is _MaskKind.HIDES_ALL_KEYS:
            return original(*args, **kwargs)
        weights = self._when_read(functools.partial(original, *args, **kwargs), tensors[0])
        return self.fused(eager, layer, tensors, **options), weights

    def _obstacle(
        self, eager: Any, layer: Any, tensors: tuple[Any, ...], options: dict[str, Any]
    ) -> str | None:
        query, mask = tensors[0], tensors[3]
        if not _supports_sdpa(eager.__module__):
            return f"transformers has no fused attention for {type(layer).__name__}"
        unknown = _argument_names(eager) - _argument_names(_sdpa_function())
        for name in sorted({*unknown, "softcap"}):
            if options.get(name) is not None:
                return f"the fused kernel has no `{name}`"
        if query.dim() != 4 or not (mask is None or mask.is_floating_point()):
            return f"{type(layer).__name__} has inputs of another form"
        if query.device.type != "cuda" and _dropout_of(layer, options):
            return "only a GPU has a fused kernel with dropout"
        asked = getattr(getattr(layer, "config", None), "output_attentions", False)
        return WEIGHTS_ARE_READ if options.get("output_attentions", asked) else None

    def _kind_of(self, mask: torch.Tensor, query: torch.Tensor) -> _MaskKind:
        known = None if mask.is_inference() else self._masks.get(mask)
        if known is not None and known[0] == mask._version:
            return known[1]
        values, length = mask.detach(), query.shape[2]
        hidden, kind = values <= torch.finfo(mask.dtype).min / 2, _MaskKind.GENERAL
        if hidden.all(-1).any():
            kind = _MaskKind.HIDES_ALL_KEYS
        elif mask.shape[-2:] == (length, length) and not mask.requires_grad:
            later = torch.ones(length, length, dtype=torch.bool, device=mask.device).triu(1)
            if torch.where(later, hidden, values == 0).all():
                kind = _MaskKind.CAUSAL
        if not mask.is_inference():
            self._masks[mask] = mask._version, kind
        return kind

    def _when_read(self, attend: Callable[[], Any], query: torch.Tensor) -> torch.Tensor:
        trains, dtype = torch.is_grad_enabled(), _computing_type(query)
        autocasts = torch.is_autocast_enabled(query.device.type)

        @functools.cache
        def compute() -> Any:
            self.was_needless |= trains
            autocast = torch.autocast(query.device.type, dtype if autocasts else None, autocasts)
            with torch.set_grad_enabled(trains), autocast:
                return attend()[1]

        weights = torch.empty(0).as_subclass(_LazyAttentionWeights)
        vars(weights)["compute"] = compute
        return weights


ATTENTION_FUSERS: list[AttentionFuser] = []


class _LazyAttentionWeights(torch.Tensor):
    """Nearly every model drops the weights unread. A hook that uses them has them computed."""

    @classmethod
    def __torch_function__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def computed(tensor: torch.Tensor) -> Any:
            return vars(tensor)["compute"]() if type(tensor) is cls else tensor

        args, kwargs = convert_tensors((args, kwargs or {}), computed)
        return func(*args, **kwargs)


def _sdpa_function() -> Any:
    return sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS["sdpa"]


@functools.cache
def _argument_names(function: Any) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@functools.cache
def _supports_sdpa(file: str) -> bool:
    kinds = [each for each in vars(sys.modules[file]).values() if isinstance(each, type)]
    said = {vars(each).get("_supports_sdpa") for each in kinds if each.__module__ == file}
    return True in said and False not in said


def _dropout_of(layer: Any, options: dict[str, Any]) -> float:
    return float(options.get("dropout") or 0.0) if layer.training else 0.0


def _computing_type(query: torch.Tensor) -> torch.dtype:
    device = query.device.type
    is_cast = torch.is_autocast_enabled(device) and query.dtype != torch.float64
    return torch.get_autocast_dtype(device) if is_cast else query.dtype
