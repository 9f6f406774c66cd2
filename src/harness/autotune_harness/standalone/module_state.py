"""Notes what a module's result may depend on besides its inputs, to see whether that changes."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from torch import nn

_MODULE_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_WEIGHT_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


class ModuleState:
    def __init__(self, module: nn.Module) -> None:
        self._all_fields: list[dict[str, Any]] = [vars(each) for each in module.modules()]
        # A script updates its metrics in every pass, and they have no part in the model's result.
        self._fields = [vars(each) for each in module.modules() if not _is_metric(each)]
        tables = [fields[name] for fields in self._fields for name in ("_parameters", "_buffers")]
        self._fields += [table for table in tables if table]
        self.weights = [each for each in module.parameters() if each.requires_grad]
        self._tensors = [*module.parameters(), *module.buffers()]
        self._values, self._versions = self._current_values(), self._current_versions()

    @property
    def has_hooks(self) -> bool:
        """A hook would see the merged batch. The module's own ones are among them."""
        on_modules = (fields[name] for fields in self._all_fields for name in _MODULE_HOOKS)
        on_weights = (getattr(each, name) for each in self.weights for name in _WEIGHT_HOOKS)
        return any(on_modules) or any(on_weights)

    def is_unchanged(self) -> bool:
        """Whether no attribute has been assigned since, and no weight or buffer written."""
        return self._versions == self._current_versions() and are_same_objects(
            self._values, self._current_values()
        )

    def signature(self) -> tuple[int, ...]:
        """Differs once an attribute is assigned or a weight frozen. It keeps no object alive."""
        return (len(self.weights), *map(id, self._values))

    def contents(self) -> list[Any]:
        """Changes with any attribute of any part, also with what is added to a list or a table."""
        values = list(itertools.chain.from_iterable(map(dict.values, self._all_fields)))
        tables = [each for each in values if isinstance(each, (list, set, dict))]
        items = (each.values() if isinstance(each, dict) else each for each in tables)
        return [*values, *itertools.chain.from_iterable(items)]

    def _current_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(map(dict.values, self._fields)))

    def _current_versions(self) -> list[int]:
        return [each._version for each in self._tensors]


def are_same_objects(some: list[Any], others: list[Any]) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others))


def _is_metric(module: nn.Module) -> bool:
    return hasattr(type(module), "update") and hasattr(type(module), "compute")
