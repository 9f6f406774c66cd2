"""Makes a script train as it would with another seed, on the data that it has already made."""

from __future__ import annotations

import random
import zlib
from typing import Any

import torch

from ..loop.loader_options import samplers
from ..objects import reachable
from ..standalone.generators import generator_digest, global_generators, is_generator

# The attributes from which torch's and accelerate's samplers seed each epoch.
_SAMPLER_SEEDS = ("seed", "initial_seed")
# About the rounding error of half precision.
_WEIGHT_NOISE = 1e-3


def reseed(seed: int, loader: Any) -> None:
    """Generators that were in step, as those of several ranks may be, stay in step."""
    roots = [*reachable.project_globals(), *reachable.running_variables(), loader]
    on_cards = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    found = [*global_generators().values(), *on_cards, *reachable.objects(roots)]
    for each in {id(each): each for each in found if is_generator(each)}.values():
        own = zlib.crc32(f"{seed} {generator_digest(each)}".encode())
        if hasattr(each, "bit_generator"):
            each.bit_generator.state = type(each.bit_generator)(own).state
        else:
            (each.manual_seed if isinstance(each, torch.Generator) else each.seed)(own)
    for sampler in samplers(getattr(loader, "_index_sampler", None)):
        for name in _SAMPLER_SEEDS:
            if type(getattr(sampler, "__dict__", {}).get(name)) is int:
                vars(sampler)[name] += random.Random(seed).getrandbits(24)


def disturb(seed: int, weights: list[torch.Tensor]) -> None:
    """A script that draws no random numbers still shows what a rounding error can grow into."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in weights:
            if not isinstance(weight, torch.nn.parameter.UninitializedParameter):
                noise = torch.randn(weight.shape, generator=generator, device="cpu")
                weight.mul_((1 + _WEIGHT_NOISE * noise).to(weight))
