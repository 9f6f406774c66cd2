"""fastai, whose DataLoader is a class of its own."""

from __future__ import annotations

from .framework import Framework


class Fastai(Framework):
    modules = ("fastai",)
    has_own_loader = True
