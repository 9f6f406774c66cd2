"""Picks the options of the script's command that give a length in pixels.

A name only makes an option a candidate. A trial then reads back whether the pictures follow it.
"""

from __future__ import annotations

import re

from ...protocol.layout import Option

_PICTURE_WORDS = {"img", "image", "imgsz", "input", "crop", "resize", "res", "resolution"}
_SIDES = {"height", "width", "h", "w"}
_OTHER_WORDS = {"size", "sz", "train", "val", "valid", "eval", "test", "center", "load"}
# Validation's resize and crop are within this factor of the image size.
_WIDEST_RATIO = 2


def size_options(options: list[Option], size: int) -> list[tuple[Option, int]]:
    """Each with its length now. Empty unless one of them gives `size`, the pictures' own."""
    usable = [
        each for each in options if each.syntax in ("flag", "override") and not each.words_after
    ]
    # A lone `--width` is likely to be the model's.
    has_height = any(_words(each) == {"height"} for each in usable)
    found, unset = [], []
    for option in usable:
        words, value = _words(option), option.value
        if not words <= _PICTURE_WORDS | _SIDES | _OTHER_WORDS:
            continue
        is_named = bool(words & _PICTURE_WORDS) or (has_height and words <= _SIDES)
        is_near = type(value) is int and size <= _WIDEST_RATIO * value <= _WIDEST_RATIO**2 * size
        if (is_named and is_near) or (words == {"size"} and value == size):
            found.append((option, value))
        elif value is None and words in ({"img", "size"}, {"image", "size"}, {"imgsz"}):
            unset.append((option, size))
    return found if any(value == size for _, value in found) else unset[:1]


def _words(option: Option) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", option.path[-1])}
