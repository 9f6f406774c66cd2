"""A file's text with the edits that are planned for it. All other bytes stay as they are."""

from __future__ import annotations

import io
import itertools
from typing import NamedTuple


class Unsafe(Exception):
    """Says why a change cannot be written. The user reads this."""


class _Edit(NamedTuple):
    start: int
    end: int
    # Orders insertions at one place, before the order in which they were made.
    rank: int
    text: str


class Text:
    def __init__(self, path: str, text: str, encoding: str) -> None:
        self.path, self.text, self._encoding = path, text, encoding
        # Unlike `str.splitlines`, this splits only where Python's parser does.
        self.lines = io.StringIO(text, newline="").readlines()
        self._starts = [0, *itertools.accumulate(map(len, self.lines))]
        self.newline = "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"
        self.edits: list[_Edit] = []

    def line_start(self, number: int) -> int:
        """Lines count from 1. The line after the last starts at the text's end."""
        return self._starts[number - 1]

    def indent(self, number: int) -> str:
        line = self.lines[number - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def replace(self, start: int, end: int, text: str, rank: int = 0) -> None:
        edit = _Edit(start, end, rank, text.replace("\n", self.newline))
        if edit in self.edits or edit.text == self.text[start:end]:
            return
        if any(start < other.end and other.start < end for other in self.edits):
            raise Unsafe("another change needs the same code")
        self.edits.append(edit)

    def insert(self, at: int, text: str, rank: int = 0) -> None:
        self.replace(at, at, text, rank)

    def insert_lines(self, before: int, lines: list[str], rank: int = 0) -> None:
        at, block = self.line_start(before), "".join(line + "\n" for line in lines)
        is_unfinished = before > len(self.lines) and not self.text.endswith(("\n", "\r"))
        self.insert(at, "\n" + block[:-1] if is_unfinished else block, rank)

    def take(self, start: int, end: int) -> str:
        """A part with its edits, which are then no longer planned for this place."""
        taken = self.edited(start, end)
        self.edits = [each for each in self.edits if not start <= each.start <= each.end <= end]
        return taken.replace(self.newline, "\n")

    def edited(self, start: int = 0, end: int | None = None) -> str:
        end, parts = len(self.text) if end is None else end, []
        for edit in sorted(self.edits, key=lambda each: each[:3]):
            if start <= edit.start and edit.end <= end:
                parts += [self.text[start : edit.start], edit.text]
                start = edit.end
        return "".join(parts) + self.text[start:end]

    def contents(self) -> tuple[bytes, bytes]:
        """The file before and after the edits."""
        before, after = (
            t.encode(self._encoding, "surrogateescape") for t in (self.text, self.edited())
        )
        return before, after

    def check(self) -> None:
        """Raises `Unsafe` if the edits cannot be written."""
