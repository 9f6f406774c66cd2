"""Keeps each text's tokens where a collate function tokenizes a whole batch in one call.

It acts on `encode_batch` of the `tokenizers` library, which those of `transformers` call too. A
text is stored without padding, and each batch is padded anew by the tokenizer's own settings.
"""

from __future__ import annotations

import contextlib
import itertools
import marshal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .collate_cache import CollatePart, add_collate_part
from .result_store import key_of
from .sample_store import StoredSample
from .state import Snapshot
from .stored_encoding import (
    Padding,
    StoredEncoding,
    encoding_to_bytes,
    inputs_to_tensors,
    with_field_as_array,
)
from .stored_results import BatchResults

TOKENS_KIND = 0
# Code that uses one of these names may hand an `Encoding` to compiled code, which needs a real one.
_NEEDS_REAL_ENCODINGS = {"Encoding", "post_process", "post_processor"}


def cache_tokens(loader: Any, limit_bytes: int | None = None) -> Any:
    """Gives the same loader, whose collate function now tokenizes each text only once. Where a
    framework builds the loader, pass the data set instead. All caches together take at most
    `limit_bytes`, by default a quarter of the memory."""
    add_collate_part(loader, Tokens, limit_bytes)
    return loader


class Tokens(CollatePart):
    def __init__(self, state: Snapshot, names: set[str]) -> None:
        self.applies = "tokenizers" in sys.modules and names.isdisjoint(_NEEDS_REAL_ENCODINGS)

    def begin_epoch(self, results: BatchResults) -> Callable[[], Any]:
        return CachedTokens(results).in_place


class CachedTokens:
    """For one epoch in one process."""

    def __init__(self, results: BatchResults) -> None:
        self._results, self._use = results, results.add_use(TOKENS_KIND)
        self._thread = 0
        # New wrappers for each batch would look like a change of state to the call sites' cache.
        self._wrappers: dict[Any, Any] = {}

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Other threads go on using the libraries' own methods."""
        self._thread, replaced = threading.get_ident(), []

        def replace(kind: Any, name: str, method: Any) -> None:
            if (original := getattr(kind, name)) not in self._wrappers:
                self._wrappers[original] = self._wrapper(original, method)
            setattr(kind, name, self._wrappers[original])
            replaced.append((kind, name, original))

        base = sys.modules.get("transformers.tokenization_utils_base")
        # A version of a library may lack one of these, or refuse to have it replaced.
        with contextlib.suppress(AttributeError, TypeError):
            if self._use.is_wanted:
                replace(sys.modules["tokenizers"].Tokenizer, "encode_batch", self._encode)
                replace(torch, "tensor", with_field_as_array)
                replace(torch, "as_tensor", with_field_as_array)
                if base is not None:
                    replace(base.BatchEncoding, "convert_to_tensors", _convert_to_tensors)
                replace(sys.modules["tokenizers"].Tokenizer, "encode_batch_fast", self._encode)
        try:
            yield
        finally:
            for kind, name, original in replaced:
                setattr(kind, name, original)

    def _wrapper(self, original: Any, method: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            if threading.get_ident() != self._thread or self._results.is_computing:
                return original(*arguments, **options)
            return method(original, *arguments, **options)

        return call

    def _encode(self, encode: Any, tokenizer: Any, input: Any, *rest: Any, **options: Any) -> Any:
        def plainly(texts: Any) -> Any:
            return encode(tokenizer, texts, *rest, **options)

        results, digest = self._results, self._results.tokenizers.of(tokenizer)
        if digest is None or type(input) not in (list, tuple) or not input:
            return plainly(input)
        settings = tokenizer.truncation, tokenizer.encode_special_tokens
        start = key_of(ascii([digest, encode.__name__, settings, rest, options]).encode())
        table = results.texts.table(start)
        found: list[Any] = [table.get(each) if type(each) is str else None for each in input]
        known_count = len(found) - found.count(None)
        self._use.count(known_count, known_count)
        if known_count == len(found) and not self._use.is_comparison_due:
            return _padded([*itertools.starmap(StoredEncoding, found)], tokenizer.padding)
        try:
            entries = [known or self._find(start, text, table) for known, text in zip(found, input)]
        except ValueError:
            return plainly(input)
        missing = [text for text, (_, content, _) in zip(input, entries) if content is None]
        with _without_padding(tokenizer) if missing else contextlib.nullcontext():
            fresh = iter(plainly(missing) if missing else ())
        encodings = [
            self._keep(key, next(fresh), table, text)
            if content is None
            else StoredEncoding(key, content, fields)
            for text, (key, content, fields) in zip(input, entries)
        ]
        if len(missing) < len(entries) and self._use.is_comparison_due:
            place = next(place for place, each in enumerate(entries) if each[1] is not None)
            if not self._compare(tokenizer, plainly, input[place], encodings[place]):
                return plainly(input)
        return _padded(encodings, tokenizer.padding)

    def _find(self, start: bytes, text: Any, table: dict[Any, Any]) -> tuple[bytes, Any, Any]:
        """The key of a text, a pair of texts or a list of words, what is stored for it, and a
        dictionary for its fields."""
        key = key_of(start + marshal.dumps(_plain(text), 2))
        stored = self._results.store.get_result(key)
        self._use.count(1, stored is not None)
        return (key, None, None) if stored is None else self._know(table, text, key, stored.content)

    def _know(self, table: Any, text: Any, key: bytes, content: bytes) -> tuple[bytes, Any, Any]:
        entry: tuple[bytes, Any, Any] = key, content, {}
        if type(text) is str:
            # As lists, the fields take about as much memory again.
            self._results.texts.add(table, text, entry, 2 * len(content))
        return entry

    def _keep(self, key: bytes, real: Any, table: Any, text: Any) -> StoredEncoding:
        has_room, fields = self._results.has_room, dict[str, Any]()
        content = encoding_to_bytes(real, with_state=has_room)
        if has_room:
            self._use.fresh[key] = StoredSample(0, {}, content)
            fields = self._know(table, text, key, content)[2]
        return StoredEncoding(key, content, fields, real)

    def _compare(self, tokenizer: Any, plainly: Any, text: Any, stored: StoredEncoding) -> bool:
        with self._use.comparing():
            pair = plainly([text])[0], _padded([stored], tokenizer.padding)[0]
            real, own = ([e.ids, e.type_ids, e.attention_mask, e.special_tokens_mask] for e in pair)
        if real != own:
            self._results.turn_off("the tokenizer now gives other tokens")
        return real == own


def _plain(text: Any) -> Any:
    """Takes a subclass, such as NumPy's string, for the text that it is."""
    if isinstance(text, str):
        return str.__str__(text)
    if type(text) not in (list, tuple):
        raise ValueError("the tokenizer's input has no key")
    return type(text)(map(_plain, text))


@contextlib.contextmanager
def _without_padding(tokenizer: Any) -> Iterator[None]:
    if (settings := tokenizer.padding) is not None:
        tokenizer.no_padding()
    try:
        yield
    finally:
        if settings is not None:
            tokenizer.enable_padding(**settings)


def _padded(encodings: list[StoredEncoding], settings: Any) -> list[StoredEncoding]:
    if settings is not None:
        length, multiple = settings["length"], settings["pad_to_multiple_of"] or 1
        if length is None:
            length = max(each.unpadded_length() for each in encodings)
        padding = Padding(length + -length % multiple, *map(settings.get, Padding._fields[1:]))
        for each in encodings:
            each.pad_as(padding)
    return encodings


def _convert_to_tensors(
    convert: Any, batch: Any, tensor_type: Any = None, prepend_batch_axis: bool = False
) -> Any:
    if tensor_type == "pt" and not prepend_batch_axis:
        inputs_to_tensors(batch.data, vars(batch).get("_encodings"))
    return convert(batch, tensor_type, prepend_batch_axis)
