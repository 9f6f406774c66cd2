"""Finds the plain values in a YAML, TOML, INI or JSON file, each with its keys and its place.

No parser in the standard library keeps places, so this reads lines of the form `key: value` and
`key = value`. A value that is written in another way is not found, and the source is edited.
Where the standard library has the format's parser, that checks each edit.
"""

from __future__ import annotations

import configparser
import importlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .text import Text, Unsafe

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
        self.file.wanted[self.span] = self.path[-1], value


class ConfigFile(Text):
    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            super().__init__(path, file.read(), "utf-8")
        self.entries: list[Entry] = []
        # The last key and the new value of each entry that has been set, by its place.
        self.wanted: dict[tuple[int, int], tuple[str, Any]] = {}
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

    def check(self) -> None:
        try:
            before = self._parsed(self.text)
        except (ValueError, ImportError, configparser.Error):
            # The file is YAML, or in a dialect such as JSON with comments.
            return
        try:
            after = self._parsed(self.edited())
        except (ValueError, configparser.Error):
            after = []
        changed = [new for old, new in zip(before, after) if old != new]
        wanted = (self.wanted[edit.start, edit.end] for edit in self.edits)
        if sorted(changed) != sorted(_plain(*each) for each in wanted):
            raise Unsafe(f"the parser of {self.path} would not read the edit as that value")

    def _parsed(self, text: str) -> list[tuple[str, str]]:
        """The last key and the value of each entry."""
        text = text.lstrip("\ufeff")
        if self.path.endswith((".ini", ".cfg")):
            # Every section would repeat the entries of the default one.
            parser = configparser.RawConfigParser(default_section="", inline_comment_prefixes="#")
            parser.read_string(text)
            return [_plain(*each) for name in parser.sections() for each in parser.items(name)]
        if self.path.endswith((".json", ".toml")):
            module = json if self.path.endswith(".json") else importlib.import_module("tomllib")
            return list(_leaves("", module.loads(text)))
        raise ValueError("the standard library has no parser for this format")


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, (dict, list)):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(str(name), inner)
    else:
        yield _plain(key, value)


def _plain(key: str, value: Any) -> tuple[str, str]:
    """INI files have only text, and their keys have no case."""
    return key.rpartition(".")[2].lower(), "null" if value is None else str(value).lower()
