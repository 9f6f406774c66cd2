"""DeepSpeed's launcher of ranks."""

from __future__ import annotations

from .framework import Framework


class DeepSpeed(Framework):
    launchers = ("deepspeed",)
