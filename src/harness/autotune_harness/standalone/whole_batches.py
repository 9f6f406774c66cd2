"""Indexes a data set in memory once for a batch, where torch does that once for each sample.

In every batch, one row is compared with the data set's own sample. At the first difference, the
loader goes back to single samples.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import Subset, TensorDataset, default_collate, default_convert

from .dataset_watch import DatasetWatch
from .fetching import FETCH_FIXES, FetchFix, add_fetch_fix, read_samples
from .read_stages import function_source
from .sample_bytes import same_samples

# Tests that tell kinds of index apart, and not samples.
_TYPE_TESTS = ("torch.is_tensor", "isinstance")


def fetch_whole_batches(loader: Any) -> Any:
    """Gives the same loader, which now indexes its data set with all of a batch's indices."""
    add_fetch_fix(loader, WholeBatches())
    return loader


def whole_batches_of(loader: Any) -> WholeBatches | None:
    return FETCH_FIXES.get((WholeBatches, id(getattr(loader, "dataset", None))))


class WholeBatches(FetchFix):
    name = "fetching whole batches"

    def before_workers(self, loader: Any) -> None:
        dataset, _ = _inside_subsets(loader.dataset, [])
        if loader.collate_fn is not default_collate:
            self.turn_off("the loader has a collate_fn of its own")
        elif hasattr(dataset, "__getitems__"):
            self.turn_off("the data set reads whole batches itself")
        elif line := _line_that_tells_samples_apart(type(dataset).__getitem__):
            self.turn_off(f"line {line} of `__getitem__` may treat some samples differently")

    def adapt(self, fetcher: Any) -> None:
        if fetcher.auto_collation:
            fetcher.fetch = BatchReader(fetcher.dataset, self).fetch


class BatchReader:
    """Makes the batches of one epoch in one process."""

    def __init__(self, dataset: Any, fix: WholeBatches) -> None:
        self._dataset, self._fix = dataset, fix
        self._watch = DatasetWatch(dataset, fix.state_reader, {})

    def fetch(self, indices: list[Any]) -> Any:
        dataset, rows = _inside_subsets(self._dataset, indices)
        if not self._fix.is_active or len(rows) < 2:
            return _singly(dataset, rows)
        if type(dataset) is TensorDataset and all(map(_stacks_contiguously, dataset.tensors)):
            numbers = torch.tensor(rows)
            return [each[numbers].contiguous() for each in dataset.tensors]
        if self._watch.may_have_changed():
            return self._compared_in_full(dataset, rows)
        return self._compared_in_one_row(dataset, rows)

    def _compared_in_full(self, dataset: Any, rows: list[Any]) -> Any:
        """Checks an epoch's first batch, the first after a change, and others now and then."""
        watch = self._watch
        watch.changes()
        states, batch = watch.generators.states(), _singly(dataset, rows)
        if states != watch.generators.states() or watch.changes():
            self._fix.turn_off("reading is random, or changes the data set")
        else:
            with watch.generators.rewinding():
                if not same_samples(batch, _at_once(dataset, rows)):
                    self._fix.turn_off("the data set gives another batch for a list of indices")
        return batch

    def _compared_in_one_row(self, dataset: Any, rows: list[Any]) -> Any:
        generators = self._watch.generators
        with generators.rewinding() as has_drawn:
            batch, last = _at_once(dataset, rows), _singly(dataset, rows[-1:])
            tail = _map_tensors(batch, lambda each: each[-1:] if len(each) == len(rows) else None)
            if same_samples(last, tail) and not has_drawn():
                return batch
        self._fix.turn_off("the data set gives another batch for a list of indices")
        return _singly(dataset, rows)


def _inside_subsets(dataset: Any, indices: list[Any]) -> tuple[Any, list[Any]]:
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, list(map(dataset.indices.__getitem__, indices))
    return dataset, indices


def _stacks_contiguously(table: Any) -> bool:
    """Rows of images can also stack with their channels last."""
    is_dense = type(table) is torch.Tensor and table.layout == torch.strided
    return is_dense and (table.dim() < 4 or table.is_contiguous())


def _singly(dataset: Any, rows: list[Any]) -> Any:
    return default_collate(read_samples(dataset, rows))


def _at_once(dataset: Any, rows: list[Any]) -> Any:
    """`None` if the data set refuses a list."""
    try:
        return _map_tensors(default_convert(dataset[rows]), torch.Tensor.contiguous)
    except Exception:
        return None


def _map_tensors(value: Any, change: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value) if value.dim() else None
    if isinstance(value, Mapping):
        return {key: _map_tensors(each, change) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_map_tensors(each, change) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else items
    # Anything else, such as text, cannot be told to have a row for each sample.
    return None


@functools.cache
def _line_that_tells_samples_apart(method: Any) -> int | None:
    """A test on the index or on a sample's values would be made once for the whole batch."""
    if method is TensorDataset.__getitem__ or (definition := function_source(method)) is None:
        return None
    own_variables = set(method.__code__.co_varnames[1:]) | set(method.__code__.co_cellvars)
    own_variables.discard(method.__code__.co_varnames[0])
    for node in ast.walk(definition):
        test = getattr(node, "test", node if isinstance(node, (ast.BoolOp, ast.Try)) else None)
        if test is None or isinstance(node, ast.Assert):
            continue
        tests_type = isinstance(test, ast.Call) and ast.unparse(test.func) in _TYPE_TESTS
        names = {each.id for each in ast.walk(test) if isinstance(each, ast.Name)}
        if own_variables & names and not tests_type:
            return int(test.lineno)
    return None
