"""Wraps the training set in a copy that is kept in memory."""

from __future__ import annotations

import ast
from typing import Any

from ...adoption.editor import Editor
from ...adoption.source import inside, loops_around, source_of
from ...adoption.text import Unsafe
from ..fix_edit import dataset_of, loader_call, wrap_dataset

_IN_MEMORY = '''
class InMemory(torch.utils.data.TensorDataset):
    """Reads each sample once, since every epoch would compute the same."""

    def __init__(self, dataset):
        samples = [dataset[index] for index in range(len(dataset))]
        super().__init__(*torch.utils.data.default_collate(samples))

    def __getitems__(self, indices):
        return self[indices]
'''
_READ_ONCE = '''
def read_once(dataset):
    """Keeps the samples in memory, since every epoch would compute the same."""
    return [dataset[index] for index in range(len(dataset))]
'''


def edit(editor: Editor, knob: str, _value: Any) -> None:
    container, stack = editor.layout.fixes.get(knob), editor.layout.loader
    if container is None:
        raise Unsafe("only a part of each sample can be kept, or the loader has its own collate_fn")
    call = loader_call(editor)
    builders = (each for calls in editor.project.calls_in(stack) for each in calls[:1])
    if any(map(loops_around, builders)) or editor.project.mentions("reload_dataloaders_every"):
        raise Unsafe("the script builds its loader in a loop, which would fill the cache again")
    if not editor.job.data_is_steady or _is_used_in_a_loop(dataset_of(call)):
        raise Unsafe("the data set is not shown to stay the same while the script trains")
    wrap_dataset(call, _IN_MEMORY if container == "columns" else _READ_ONCE)


def _is_used_in_a_loop(dataset: ast.expr) -> bool:
    """The script may call `dataset.set_epoch` or the like, which a copy would not follow."""
    lookups = inside(source_of(dataset).tree, ast.Attribute)
    return any(ast.dump(n.value) == ast.dump(dataset) and loops_around(n) for n in lookups)
