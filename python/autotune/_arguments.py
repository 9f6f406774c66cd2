"""Writes Python values as the command line's arguments, and leaves their meaning to the binary."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Union

from ._process import Error

FilePath = Union[str, "os.PathLike[str]"]
Job = Union[Sequence[Union[FilePath, float]], FilePath]
KnobValue = Union[bool, float, str]


def job(given: Job, file_endings: tuple[str, ...]) -> list[str]:
    """The last arguments: a command after `--`, or a file with one of `file_endings`."""
    if not isinstance(given, (str, os.PathLike)):
        return ["--", *(_text(word) for word in given)]
    text = os.fspath(given)
    if not text.endswith(file_endings):
        raise Error(
            f"{text!r} is not a {' or '.join(file_endings)} file; "
            'give a command as a list of words, such as ["python", "train.py"]'
        )
    return [os.path.expanduser(text)]


def knobs(given: Mapping[str, Iterable[KnobValue]]) -> list[str]:
    if not isinstance(given, Mapping):
        raise Error('knobs must be a dict of lists, such as {"num_workers": [0, 4]}')
    return [f"--knob={name}={_knob_values(name, values)}" for name, values in given.items()]


def flags(**options: object) -> list[str]:
    """`name=value` gives `--name=value`, `True` a bare flag, and `None` or `False` nothing."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={_flag_value(value)}")
        for name, value in options.items()
        if value is not None and value is not False
    ]


def _flag_value(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return ",".join(map(str, value))
    return os.path.expanduser(_text(value))


def _knob_values(name: str, values: Iterable[KnobValue]) -> str:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise Error(f"the values of the knob {name} must be a list, such as [{values!r}]")
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    for text in texts:
        if "," in text:
            raise Error(
                f"the value {text!r} of the knob {name} has a comma; "
                "list it in a sweep file, and call autotune.sweep"
            )
    return ",".join(texts)


def _text(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
