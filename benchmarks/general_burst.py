"""One trial of a general tuner: 50 steps of a script in a fresh process. Prints steps/s."""

from __future__ import annotations

import json
import multiprocessing
import os
import runpy
import sys
import time
from typing import Any

import torch
from torch.utils.data import DataLoader

STEPS = 50


def apply(config: dict[str, Any]) -> None:
    build, iterate = DataLoader.__init__, DataLoader.__iter__

    def init(loader: Any, *args: Any, **kwargs: Any) -> None:
        kwargs["num_workers"] = config["num_workers"]
        if config["num_workers"]:
            kwargs.update(
                {name: config[name] for name in ("prefetch_factor", "persistent_workers")}
            )
        build(loader, *args, **kwargs)

    def timed(loader: Any) -> Any:
        prepare(list(sys._getframe(1).f_locals.values()), config)
        for step, batch in enumerate(iterate(loader)):
            if step == 1:
                began = time.perf_counter()
            if step == STEPS:
                print((STEPS - 1) / (time.perf_counter() - began), flush=True)
                for worker in multiprocessing.active_children():
                    worker.terminate()
                os._exit(0)
            yield batch

    DataLoader.__init__, DataLoader.__iter__ = init, timed
    torch.set_num_threads(config.get("threads", torch.get_num_threads()))


def prepare(objects: list[Any], config: dict[str, Any]) -> None:
    """Applies the model's knobs to what the training loop has in scope."""
    for item in objects:
        if isinstance(item, torch.optim.Optimizer) and config.get("fused_optimizer"):
            for group in item.param_groups:
                group["fused"] = True
        if isinstance(item, torch.nn.Module):
            if config.get("precision") == "bf16":
                item.forward = torch.autocast("cpu", torch.bfloat16)(item.forward)
            if config.get("compile"):
                item.compile()


if __name__ == "__main__":
    script, settings = sys.argv[1:]
    apply(json.loads(settings))
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(script))
    runpy.run_path(script, run_name="__main__")
