"""Finds the lines of the user's loading code that use a piece of the state."""

from __future__ import annotations

from ..base import callsites
from ..standalone.state import StateReader


def names_in(path: str) -> list[str]:
    """`dataset.rows[3].label` has `dataset`, `rows` and `label`."""
    return [part.partition("[")[0].rstrip("'") for part in path.split(".")]


def site_of(reader: StateReader, path: str | None) -> str | None:
    """The user's line that reads this piece, or else where the user's loading code starts."""
    names = reader.members.names
    lines = map(names.lines.get, reversed(names_in(path or "")))
    line = next(filter(None, lines), names.first_line)
    return callsites.place(*line) if line else None


def is_named(reader: StateReader, path: str) -> bool:
    """Whether the user's own loading code names this piece."""
    return names_in(path)[-1] in reader.members.names.lines
