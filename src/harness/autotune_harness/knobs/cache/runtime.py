"""Whether what the data set computes in the same way in every epoch is kept in memory."""

from __future__ import annotations

from typing import Any

from ...fixes import sample_cache
from ...fixes.fetching import FastFetch, Verdict
from ...protocol.inspection import Waste
from ..loader_fix import LoaderFix


class Cache(LoaderFix):
    name = "cache"
    plain_values = ("none",)
    fixed_value = "memory"

    def check(self, loader: Any) -> Verdict:
        return sample_cache.check(loader)

    def build(self, loader: Any, verdict: Verdict) -> FastFetch:
        return sample_cache.SampleCache(loader.dataset, verdict)

    def detect(self, waits_for_data: bool) -> Waste | None:
        if waste := super().detect(waits_for_data):
            waste.limit_bytes = sample_cache.limit_bytes()
        return waste

    def evidence(self) -> Any:
        return self.detected and self.detected.container
