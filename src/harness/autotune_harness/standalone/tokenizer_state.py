"""Reads the settings of a Hugging Face tokenizer, which compiled code hides from Python."""

from __future__ import annotations

import hashlib
import sys
from typing import Any

from .walk import is_a


def is_tokenizer(value: Any) -> bool:
    """Whether it is of the `tokenizers` library, as is the one inside those of `transformers`."""
    return is_a(value, getattr(sys.modules.get("tokenizers"), "Tokenizer", ()))


def length_settings(tokenizer: Any) -> Any:
    """`transformers` sets these anew for each call."""
    return tokenizer.truncation, tokenizer.padding, tokenizer.encode_special_tokens


class TokenizerDigests:
    """Make a new one for each epoch, since it reads a vocabulary again only if its size changes."""

    def __init__(self) -> None:
        self._vocabularies: dict[int, tuple[Any, Any, bytes]] = {}

    def of(self, tokenizer: Any) -> bytes | None:
        """Covers all but the `length_settings`. `None` for a tokenizer that splits words at random,
        or that has a step in Python."""
        try:
            model, added = tokenizer.model, tokenizer.get_added_tokens_decoder()
            if getattr(model, "dropout", None) or getattr(model, "alpha", None) is not None:
                return None
            steps = tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.post_processor
            states = [b"" if each is None else each.__getstate__() for each in steps]
            sizes = tokenizer.get_vocab_size(False), len(added)
            _, known_sizes, vocabulary = self._vocabularies.get(id(tokenizer), (None, None, b""))
            if sizes != known_sizes:
                content = model.__getstate__() + ascii(sorted(added.items())).encode()
                vocabulary = hashlib.blake2b(content).digest()
                self._vocabularies[id(tokenizer)] = tokenizer, sizes, vocabulary
        except Exception:
            return None
        return hashlib.blake2b(b"\n".join([vocabulary, *states]), digest_size=16).digest()
