"""Whether a data set in memory is indexed once for each batch."""

from __future__ import annotations

from typing import Any

from ...fixes import whole_batches
from ...fixes.fetching import FastFetch, Verdict
from ..loader_fix import LoaderFix


class BatchedFetch(LoaderFix):
    name = "batched_fetch"
    fixed_value = True

    def check(self, loader: Any) -> Verdict:
        return whole_batches.check(loader)

    def build(self, loader: Any, verdict: Verdict) -> FastFetch:
        return whole_batches.WholeBatches(loader.dataset)
