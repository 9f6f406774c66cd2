"""Pillow images whose pixels are made only when they are used, as those of an opened file are.

Until then a crop or a flip only changes a note. So a resize sees which part of the source is
needed and at what size, and can decode a large JPEG at a reduced scale.
"""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

# Left, top, right and bottom.
Box = tuple[int, int, int, int]

# A JPEG with fewer pixels is decoded at once and in full.
_LARGE_JPEG_PIXELS = 1_000_000
# Pillow's `Transpose.FLIP_LEFT_RIGHT`.
MIRROR = 0


def pillow() -> Any:
    """`PIL.Image`, if the script has imported it."""
    return sys.modules.get("PIL.Image")


class Jpeg:
    """A file's content, and the modes to which the script has converted it, in their order."""

    def __init__(
        self, content: bytes, modes: tuple[str, ...], on_error: Callable[[], None]
    ) -> None:
        self._content, self._modes, self._on_error = content, modes, on_error
        self._decoded: dict[int, Any] = {}

    def converted(self, mode: str) -> Jpeg:
        return Jpeg(self._content, (*self._modes, mode), self._on_error)

    def decoded(self, reduction: int) -> Any:
        """Each pixel stands for a square with `reduction` pixels a side, which is 1, 2, 4 or 8."""
        if reduction not in self._decoded:
            try:
                image = pillow().open(io.BytesIO(self._content))
                image.draft(None, (image.width // reduction, image.height // reduction))
                image.load()
            except Exception:
                self._on_error()
                raise
            self._decoded[reduction] = functools.reduce(pillow().Image.convert, self._modes, image)
        return self._decoded[reduction]


class PictureView(NamedTuple):
    """A part of a `Jpeg`, or of an RGB array with the dimensions (row, column, channel)."""

    source: Any
    box: Box
    is_mirrored: bool = False

    @staticmethod
    def of_array(array: Any, is_mirrored: bool = False) -> PictureView:
        return PictureView(array, (0, 0, array.shape[1], array.shape[0]), is_mirrored)

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.box
        return right - left, bottom - top

    def cropped(self, box: Box) -> PictureView:
        (left, top, right, bottom), (x, y, end, _) = box, self.box
        columns = (end - right, end - left) if self.is_mirrored else (x + left, x + right)
        return self._replace(box=(columns[0], y + top, columns[1], y + bottom))

    def unmirrored_array(self) -> Any:
        """It must not be written to."""
        if isinstance(self.source, Jpeg):
            return sys.modules["numpy"].asarray(self.source.decoded(1).crop(self.box))
        left, top, right, bottom = self.box
        return self.source[top:bottom, left:right]

    def image(self) -> Any:
        """A new, ordinary image."""
        if isinstance(self.source, Jpeg):
            image = self.source.decoded(1).crop(self.box)
        else:
            image = pillow().frombytes("RGB", self.size, self.unmirrored_array().tobytes())
        return image.transpose(MIRROR) if self.is_mirrored else image


def view_of(image: Any) -> PictureView | None:
    """What a lazy image stands for. `None` for any other."""
    view: PictureView | None = vars(image).get("_picture_view")
    return view


def view_of_large_jpeg(image: Any, on_error: Callable[[], None]) -> PictureView | None:
    """Reads an opened file that has not been decoded, since the script may be about to close it."""
    tiles = getattr(image, "tile", None)
    is_whole_file = tiles and image.format in ("JPEG", "MPO") and tiles[0][2] == 0
    if not is_whole_file or image.decoderconfig or image.mode not in ("RGB", "L"):
        return None
    if image.width * image.height < _LARGE_JPEG_PIXELS or min(image.size) < 64 or not image.fp:
        return None
    image.fp.seek(0)
    content = image.fp.read()
    # Decoding would have left the image with no more need of its file.
    if image._exclusive_fp:
        image.fp.close()
    image.fp = image._fp = io.BytesIO(content)
    return PictureView(Jpeg(content, (), on_error), (0, 0, image.width, image.height))


def lazy_image(view: PictureView, mode: str, info: dict[Any, Any], image: Any = None) -> Any:
    """Makes a new image, or turns the empty `image` into one."""
    image = pillow().Image.__new__(pillow().Image) if image is None else image
    pillow().Image.__init__(image)
    vars(image).update(_mode=mode, _size=view.size, info=dict(info), _picture_view=view)
    image.__class__ = _lazy_image_class()
    return image


@functools.cache
def _lazy_image_class() -> type:
    ordinary: Any = pillow().Image

    class LazyImage(ordinary):
        """Pillow calls `load` before it uses the pixels, and that makes this an ordinary image."""

        @property
        def im(self) -> Any:
            self.load()
            return self.im

        @im.setter
        def im(self, pixels: Any) -> None:
            del self._picture_view
            self.__class__ = ordinary
            self.im = pixels

        def load(self) -> Any:
            self.im = self._picture_view.image().im
            return self.load()

        def __eq__(self, other: object) -> bool:
            self.load()
            return bool(self == other)

        def __reduce_ex__(self, protocol: Any) -> Any:
            """This image stays lazy, so that a later resize does not depend on its being cached."""
            image = self._picture_view.image()
            image.info = self.info
            return ordinary, (), image.__getstate__()

    return LazyImage
