"""Finds the plain values in a YAML, TOML, INI or JSON file, each with its keys and its place.

No parser in the standard library keeps places, so this reads lines of the form `key: value` and
`key = value`. A value that is written in another way is not found, and the source is edited.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from .text import Text

ENDINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".json")
_TABLE = re.compile(r"\s*\[([\w.\-]+)\]")
_ENTRY = re.compile(
    r"""\ufeff?(?P<indent>\s*)["']?(?P<key>[\w.\-]+)["']?\s*[:=]\s*"""
    r"""(?P<quote>["']?)(?P<value>[\w\-]*|\{)(?P=quote),?\s*(#.*)?$"""
)
_WORDS = {"true": True, "false": False, "yes": True, "no": False, "null": None}


@dataclass
class Entry:
    path: list[str]
    value: Any
    file: ConfigFile
    span: tuple[int, int]

    def set(self, value: Any) -> None:
        spelt = value if isinstance(value, str) else json.dumps(value)
        if type(value) is bool and self.file.text[self.span[0]].isupper():
            spelt = str(value)
        self.file.replace(*self.span, spelt)


class ConfigFile(Text):
    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            super().__init__(path, file.read(), "utf-8")
        self.entries: list[Entry] = []
        tables: list[str] = []
        # The keys that hold the next lines, each with its indentation.
        parents: list[tuple[int, str]] = []
        for number, line in enumerate(self.lines, 1):
            if table := _TABLE.match(line.lstrip("\ufeff")):
                tables, parents = table[1].split("."), []
            elif found := _ENTRY.match(line.rstrip()):
                depth, word, start = len(found["indent"]), found["value"], self.line_start(number)
                parents = [*(each for each in parents if each[0] < depth), (depth, found["key"])]
                path_of_keys = tables + [part for _, key in parents for part in key.split(".")]
                value = int(word) if word.isdecimal() else _WORDS.get(word.lower(), word)
                span = start + found.start("value"), start + found.end("value")
                if word not in ("", "{"):
                    self.entries.append(
                        Entry(path_of_keys, word if found["quote"] else value, self, span)
                    )
