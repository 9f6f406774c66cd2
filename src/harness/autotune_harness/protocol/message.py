"""Turns messages into JSON and back. `tests/fixtures/protocol/` has an example of each."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, ClassVar

# Knob values by name.
Config = dict[str, Any]


class Message:
    """A dataclass whose JSON has its `tag` under the key `type`, if it has one."""

    tag: ClassVar[str | None] = None


def encode(message: Message) -> bytes:
    """One line."""
    fields = vars(message) if message.tag is None else {"type": message.tag, **vars(message)}
    return json.dumps(fields, default=vars, ensure_ascii=False).encode(errors="replace") + b"\n"


def decode(line: bytes | str, kinds: Iterable[type[Message]]) -> Any:
    """Fails on a message of another kind, and on a field that it does not have."""
    fields = json.loads(line)
    kind = {kind.tag: kind for kind in kinds}[fields.pop("type", None)]
    return kind(**fields)
