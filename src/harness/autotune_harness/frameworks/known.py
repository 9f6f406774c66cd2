"""The list of frameworks, through which the rest of the harness asks about them."""

from __future__ import annotations

from ..base import callsites
from .accelerate import Accelerate
from .deepspeed import DeepSpeed
from .fastai import Fastai
from .framework import Framework
from .lightning import Lightning
from .torchrun import Torchrun

ALL = (Accelerate(), DeepSpeed(), Fastai(), Lightning(), Torchrun())
_PLAIN = Framework()


def caller() -> Framework:
    """The framework whose code has called into the harness, or one with no habits."""
    name = next(callsites.frames()).f_globals.get("__name__", "")
    return next((each for each in ALL if name.startswith(each.modules)), _PLAIN)


def is_launcher(program: str) -> bool:
    return any(program in each.launchers for each in ALL)
