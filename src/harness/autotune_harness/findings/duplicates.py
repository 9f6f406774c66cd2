"""Notices an IterableDataset that every worker reads in full."""

from __future__ import annotations

import inspect
import re
import zlib
from typing import Any

import torch
from torch.utils.data import IterDataPipe
from torch.utils.data._utils import worker

from ..base.monkey_patches import Call, MonkeyPatches
from ..pytorch import tensors

_ENDLESS = re.compile(r"while (True|1)\b|\b(count|cycle|repeat)\(")
_HASHED_BYTES = 1 << 16


class _WatchedInfo:
    """Stands in for a worker's info, and raises a flag when it is read as sharding would."""

    def __init__(self, info: Any, flag: torch.Tensor) -> None:
        self._info, self._flag = info, flag

    def __getattr__(self, name: str) -> Any:
        if name in ("id", "num_workers", "dataset"):
            self._flag[0] = 1
        return getattr(self._info, name)


class _WatchingInit:
    """A class, because spawned workers receive it by pickling."""

    def __init__(self, init: Call | None, flag: torch.Tensor) -> None:
        self.init, self._flag = init, flag

    def __call__(self, worker_id: int) -> None:
        worker._worker_info = _WatchedInfo(worker._worker_info, self._flag)
        if self.init is not None:
            self.init(worker_id)


class DuplicateCheck:
    """Two signs count. Workers may return the very same batches. Or a finite stream may never ask
    which worker it is in, which also covers one that shuffles or augments."""

    def __init__(self, loader: Any, patches: MonkeyPatches) -> None:
        self._workers: int = loader.num_workers
        self._name = type(loader.dataset).__name__
        self._needs_sharding = _is_finite(loader.dataset)
        self._asked = torch.zeros(1).share_memory_()
        self._hashes: list[int] = []
        init = loader.worker_init_fn
        init = init.init if isinstance(init, _WatchingInit) else init
        patches.permanent("the worker_init_fn of a DataLoader")
        loader.worker_init_fn = _WatchingInit(init, self._asked)
        self.message: str | None = None

    def see(self, batch: Any) -> None:
        if len(self._hashes) > self._workers or self.message:
            return
        hashes = self._hashes
        hashes.append(_hash(batch))
        # Constant data is the same in every batch, and proves nothing.
        same = len(hashes) > self._workers and hashes[0] == hashes[1] != hashes[-1]
        if same or (self._needs_sharding and not self._asked.item()):
            self.message = (
                f"Each of the {self._workers} workers reads all of {self._name}, so every sample "
                f"is trained on {self._workers} times. Split the stream by "
                "torch.utils.data.get_worker_info(), or use at most one worker."
            )


def _is_finite(dataset: Any) -> bool:
    """Workers that draw from an endless random stream need no sharding. A pipe has its own."""
    if isinstance(dataset, IterDataPipe):
        return False
    if hasattr(dataset, "__len__"):
        return True
    try:
        return not _ENDLESS.search(inspect.getsource(type(dataset).__iter__))
    except (OSError, TypeError):
        return True


def _hash(batch: Any) -> int:
    plain = [leaf for leaf in tensors.leaves(batch) if isinstance(leaf, (str, bytes, int, float))]
    value = zlib.crc32(repr(plain).encode())
    for tensor in tensors.dense(batch):
        flat = tensor.detach().reshape(-1)
        spread = flat[:: max(1, flat.nbytes // _HASHED_BYTES)].cpu().contiguous()
        value = zlib.crc32(bytes(spread.view(torch.uint8).tolist()), value)
    return value
