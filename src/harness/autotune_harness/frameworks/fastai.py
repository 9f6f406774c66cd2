"""fastai, whose DataLoader is a class of its own."""

from __future__ import annotations

from .framework import Framework, OwnLoader


class Fastai(Framework):
    modules = ("fastai",)
    own_loader = OwnLoader(
        module="fastai.data.load",
        stand_in="fake_l",
        owner="d",
        copy_method="new",
        options=("num_workers", "prefetch_factor"),
        is_indexed="indexed",
    )
