"""PyTorch's own launcher of ranks."""

from __future__ import annotations

from .framework import Framework


class Torchrun(Framework):
    launchers = ("torchrun",)
