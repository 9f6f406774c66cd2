"""Whether pictures are decoded and resized in faster ways, and converted a batch at a time."""

from __future__ import annotations

from typing import Any

from ...loop.loaders import Origin
from ...protocol.inspection import Waste
from ...standalone import fast_images
from ...standalone.lazy_pictures import pillow
from ..fix import copies_of
from ..loader_fix import LoaderFix, Saving
from . import detector


class FastImages(LoaderFix):
    fixed_value = True

    def applies_to(self, loader: Any, origin: Origin) -> bool:
        return True

    def check(self, loader: Any) -> Saving:
        return detector.check(loader)

    def add_to(self, loader: Any) -> None:
        fast_images.add_fast_images(loader)

    def fix_of(self, loader: Any) -> Any:
        found = (find(loader) for find in copies_of(fast_images, "fast_images_of"))
        return next(filter(None, found), None)

    def detect(self, waits_for_data: bool) -> Waste | None:
        waste = super().detect(waits_for_data) if pillow() else None
        # A script may import Pillow and read no pictures with it.
        return waste if waste and waste.detail else None
