"""Names the part of loading that a call stack is in: decoding, a transform, or a line of code."""

from __future__ import annotations

import linecache
import re
import textwrap
from types import CodeType, FrameType
from typing import Any

from torch import nn

from ..base import callsites
from ..base.monkey_patches import Call
from ..protocol.inspection import Part

# Pillow decodes on first use of the pixels, which may be inside any transform.
_DECODERS = re.compile(
    r"PIL\.(ImageFile|\w+Plugin)$|(torchvision\.io|torchaudio\._backend|torchcodec|soundfile"
    r"|imageio|tifffile|decord|pydicom|nibabel)\b"
)
_APPLIES_TRANSFORM = re.compile("transform|augment")
OF_A_DATASET = ("__getitem__", "__getitems__", "__iter__", "__next__")
_LONGEST_LINE = 80


class Collate:
    """Marks the frames of a `collate_fn`."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.name = getattr(call, "__name__", type(call).__name__)

    def __call__(self, samples: Any) -> Any:
        return self._call(samples)


def running(frame: FrameType | None, root: CodeType) -> Part | None:
    """Gives `None` for a library's own work. Only the frames inside `root` count."""
    stack: list[FrameType] = []
    while frame is not None and frame.f_code is not root:
        stack.insert(0, frame)
        frame = frame.f_back
    return _decoder(stack) or _transform(stack) or _own_code(stack)


def decodes(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return bool(_DECODERS.match(module)) or (module, frame.f_code.co_name) == ("PIL.Image", "open")


def _decoder(stack: list[FrameType]) -> Part | None:
    for frame in stack:
        if decodes(frame):
            return Part("decode", f"decoding with {frame.f_globals['__name__'].partition('.')[0]}")
    return None


def _transform(stack: list[FrameType]) -> Part | None:
    """The outermost transform that does not just hold others."""
    applying = False
    for frame in stack:
        code = frame.f_code
        owner = frame.f_locals.get("self") if code.co_name in ("__call__", "forward") else None
        if isinstance(owner, Collate):
            return Part("collate", f"the collate function `{owner.name}`")
        name = type(owner).__name__
        if isinstance(owner, nn.Sequential) or name == "Lambda" or hasattr(owner, "transforms"):
            applying = True
        elif owner is not None:
            return Part("transform", f"the transform {_named(name, code)}")
        elif applying and _is_own(frame) and code.co_name not in OF_A_DATASET:
            return Part("transform", f"the transform {_named(code.co_name, code)}")
        elif code.co_name in OF_A_DATASET:
            applying = bool(_APPLIES_TRANSFORM.search(_text(frame)))
    return None


def _own_code(stack: list[FrameType]) -> Part | None:
    """The function that the innermost data set calls, or else its own line."""
    own = [frame for frame in stack if _is_own(frame)]
    part = None
    for frame in reversed(own):
        code = frame.f_code
        if code.co_name in OF_A_DATASET:
            place = callsites.place(code.co_filename, frame.f_lineno or code.co_firstlineno)
            text = textwrap.shorten(_text(frame), _LONGEST_LINE, placeholder=" ...")
            return part or Part("line", f"`{text}` ({place})")
        if not code.co_name.startswith("<"):
            part = Part("line", f"the function {_named(code.co_name, code)}")
    return part


def _is_own(frame: FrameType) -> bool:
    return not callsites.is_library(frame.f_code.co_filename)


def _text(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()


def _named(name: str, code: CodeType) -> str:
    if callsites.is_library(code.co_filename):
        return f"`{name}`"
    return f"`{name}` ({callsites.place(code.co_filename, code.co_firstlineno)})"
