"""Hugging Face accelerate, on which the Trainer is built."""

from __future__ import annotations

from .framework import Framework


class Accelerate(Framework):
    modules = launchers = ("accelerate",)
    rebuilds_loaders = True
