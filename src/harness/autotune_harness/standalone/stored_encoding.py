"""Stands in for the `Encoding` of a Hugging Face tokenizer, which takes long to unpickle."""

from __future__ import annotations

import array
import marshal
import pickle
import sys
import zlib
from multiprocessing import reduction
from typing import Any, NamedTuple

import torch

from .stored_results import KeyedValue

# The methods that change an `Encoding` in place.
_EDITING_METHODS = {"pad", "truncate", "set_sequence_id"}
# The field of an `Encoding` for each of a model's inputs.
_FIELD_OF_INPUT = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}
# The field that was read last: the script's list, the same values unchanged, and their `array`.
_LATEST_FIELD: list[Any] = [None] * 3


class Padding(NamedTuple):
    """The arguments of `Encoding.pad`."""

    length: int
    direction: str
    pad_id: int
    pad_type_id: int
    pad_token: str


def encoding_to_bytes(encoding: Any, with_state: bool) -> bytes:
    """Of an encoding that is not padded. The state has all the rest, such as the offsets."""
    names = "ids", "type_ids", "special_tokens_mask"
    record: dict[str, Any] = {name: _packed(getattr(encoding, name)) for name in names}
    record.update(attention_mask=b"\x01" * len(encoding), n_sequences=encoding.n_sequences)
    record.update(state=zlib.compress(encoding.__getstate__(), 1) if with_state else None)
    return marshal.dumps(record)


def _packed(values: list[int]) -> bytes:
    """Takes one byte for each value where that is enough, and else four."""
    return bytes(values) if max(values, default=0) < 256 else array.array("i", values).tobytes()


def _listed_field(name: str) -> Any:
    def read(own: StoredEncoding) -> Any:
        if not own.key:
            return getattr(own.real(), name)
        values, packed = own.field(name)
        _LATEST_FIELD[:] = (given := values.copy()), values, packed
        return given

    return property(read)


def with_field_as_array(make_tensor: Any, *arguments: Any, **options: Any) -> Any:
    """Calls `torch.tensor` or `torch.as_tensor`, which read an array far faster than a list."""
    (given, values, packed), numpy = _LATEST_FIELD, sys.modules.get("numpy")
    if numpy and arguments and arguments[0] is given and given and given == values:
        data = numpy.array(packed, "int64")
        if len(arguments) == 1 and not options and not torch._C._len_torch_function_stack():
            return torch.from_numpy(data)
        arguments = data, *arguments[1:]
    return make_tensor(*arguments, **options)


class StoredEncoding(KeyedValue):
    """Gives the usual fields from their bytes, and makes the real `Encoding` for anything else."""

    padding: Padding | None = None
    _record: Any = None
    _padded_fields: dict[str, Any]
    _is_padded = False
    ids, type_ids, attention_mask, special_tokens_mask = map(
        _listed_field, _FIELD_OF_INPUT.values()
    )

    def __init__(self, key: bytes | None, content: Any, fields: Any, real: Any = None) -> None:
        """`key` tells this encoding from all others with the same padding, until it is edited.
        `content` is from `encoding_to_bytes`, and needs no state if `real` is given. The
        dictionary `fields` keeps those that were read without padding, also for later epochs."""
        self.key, self._content, self._fields, self._real = key, content, fields, real

    @property
    def variant(self) -> Padding | None:
        return self.padding

    def __len__(self) -> int:
        if self.key is None:
            return len(self.real())
        return max(self.unpadded_length(), self.padding.length if self.padding else 0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in _EDITING_METHODS:
            self.key = None
        is_stored = self.key is not None and name == "n_sequences"
        return self._loaded()[name] if is_stored else getattr(self.real(), name)

    def __repr__(self) -> str:
        return repr(self.real())

    def __reduce__(self) -> Any:
        return pickle.loads, (pickle.dumps(self.real()),)

    def pad_as(self, padding: Padding) -> None:
        """Before the encoding is handed to the script."""
        self.padding, self._padded_fields = padding, {}

    def unpadded_length(self) -> int:
        return len(self._unpadded("ids")[0])

    def real(self) -> Any:
        if self._real is None:
            kind = sys.modules["tokenizers"].Encoding
            self._real = kind.__new__(kind)
            self._real.__setstate__(zlib.decompress(self._loaded()["state"]))
        if self.padding and not self._is_padded:
            options = self.padding._asdict()
            self._real.pad(options.pop("length"), **options)
            self._is_padded = True
        return self._real

    def field(self, name: str) -> Any:
        """As a list and as an `array`, which the caller must not change."""
        if self.padding is None:
            return self._unpadded(name)
        if name not in self._padded_fields:
            self._padded_fields[name] = self._padded(name, self.padding)
        return self._padded_fields[name]

    def for_another_process(self) -> Any:
        if self.key is None or self._loaded()["state"] is None:
            return self.__reduce__()
        return _received_encoding, (self.key, self._content, self.padding)

    def _unpadded(self, name: str) -> Any:
        if name not in self._fields:
            record = self._loaded()
            is_narrow = len(record[name]) == len(record["attention_mask"])
            values = array.array("B" if is_narrow else "i", record[name])
            self._fields[name] = values.tolist(), values
        return self._fields[name]

    def _padded(self, name: str, padding: Padding) -> Any:
        listed, values = self._unpadded(name)
        fills = {"ids": padding.pad_id, "type_ids": padding.pad_type_id, "special_tokens_mask": 1}
        if (fill := fills.get(name, 0)) > 255 and values.typecode == "B":
            values = array.array("i", values)
        count = padding.length - len(listed)
        margin = [fill] * count, array.array(values.typecode, [fill]) * count
        if padding.direction == "left":
            return margin[0] + listed, margin[1] + values
        return listed + margin[0], values + margin[1]

    def _loaded(self) -> Any:
        if self._record is None:
            self._record = marshal.loads(self._content)
        return self._record


def _received_encoding(key: bytes, content: bytes, padding: Padding | None) -> StoredEncoding:
    encoding = StoredEncoding(key, content, {})
    encoding.padding = padding
    return encoding


# A worker sends its batch on without making the real encodings.
reduction.ForkingPickler.register(StoredEncoding, StoredEncoding.for_another_process)


def inputs_to_tensors(inputs: dict[str, Any], encodings: Any) -> None:
    """Does what `torch.tensor` would, but far faster, for the inputs that are still just the fields
    of these encodings."""
    are_stored = type(encodings) is list and all(type(e) is StoredEncoding for e in encodings)
    if not (are_stored and all(each.key for each in encodings)):
        return
    for name, field in _FIELD_OF_INPUT.items():
        rows: Any = inputs.get(name)
        is_field = type(rows) is list and rows == [each.field(field)[0] for each in encodings]
        if is_field and len(set(map(len, rows))) == 1 and rows[0]:
            inputs[name] = _stacked([each.field(field)[1] for each in encodings])


def _stacked(rows: list[Any]) -> torch.Tensor:
    if is_wide := any(row.typecode == "i" for row in rows):
        rows = [row if row.typecode == "i" else array.array("i", row) for row in rows]
    flat = torch.frombuffer(bytearray().join(rows), dtype=torch.int32 if is_wide else torch.uint8)
    return torch.empty(len(rows), len(rows[0]), dtype=torch.int64).copy_(flat.view(len(rows), -1))
