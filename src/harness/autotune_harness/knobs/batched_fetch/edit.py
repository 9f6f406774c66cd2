"""Wraps the training set so that it is indexed once for each batch."""

from __future__ import annotations

from typing import Any

from ...adoption.editor import Editor
from ...adoption.source import source_of
from ..fix_edit import dataset_of, loader_call, wrap_dataset

# The edit for `cache` may have served this knob too.
MAY_CHANGE_NOTHING = True
_BATCH_INDEXED = '''
class BatchIndexed(torch.utils.data.Subset):
    """Indexes a data set once for each batch, in place of once for each sample."""

    def __init__(self, dataset):
        super().__init__(dataset, range(len(dataset)))

    def __getitems__(self, indices):
        return self.dataset[indices]
'''


def edit(editor: Editor, _knob: str, _value: Any) -> None:
    call = loader_call(editor)
    # The cache may have wrapped the data set already.
    if not source_of(call).is_edited(dataset_of(call)):
        wrap_dataset(call, _BATCH_INDEXED)
