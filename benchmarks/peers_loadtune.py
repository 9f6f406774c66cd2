"""The workload file that loadtune needs, taken from the classifier script in WORKLOAD_SCRIPT."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
from typing import Any
from unittest import mock

import torch
from loadtune import Workload


class Caught(Exception):
    """The script has reached its first batch."""


def objects_of_script() -> list[Any]:
    found: list[Any] = []

    def catch(_loader: Any) -> None:
        found.extend(sys._getframe(1).f_locals.values())
        raise Caught

    script = os.environ["WORKLOAD_SCRIPT"]
    sys.path.insert(0, os.path.dirname(script))
    patched = mock.patch.object(torch.utils.data.DataLoader, "__iter__", catch)
    with patched, mock.patch.object(sys, "argv", [script]), contextlib.suppress(Caught):
        runpy.run_path(script, run_name="__main__")
    return found


def train_step(model: Any, optimizer: Any, batch: Any, _device: Any) -> Any:
    parts = batch.values() if isinstance(batch, dict) else batch
    inputs, labels = (part for part in parts if torch.is_tensor(part))
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def get_workload() -> Any:
    found = objects_of_script()
    loader, model, optimizer = (
        next(item for item in found if isinstance(item, kind))
        for kind in (torch.utils.data.DataLoader, torch.nn.Module, torch.optim.Optimizer)
    )
    return Workload(
        name="script",
        make_dataset=lambda: loader.dataset,
        make_model=lambda: model,
        train_step=train_step,
        make_optimizer=lambda _model: optimizer,
        default_batch_size=loader.batch_size,
    )
