"""Trains a small model that returns its loss, saves it, and prints the settings that it sees."""

from __future__ import annotations

import argparse
import itertools
import json
import multiprocessing
import os
import sys
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, get_worker_info

# Steps of the second epoch, by which a CUDA graph has been warmed up, recorded and replayed.
REPORTED_STEPS = range(4, 9)
PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="use tiny images")
SIDE = 8 if parser.parse_args().small else 32


class Images(Dataset):
    """Each sample also says which process loaded it, and among how many workers."""

    def __len__(self) -> int:
        return 64

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int, int]:
        worker = get_worker_info()
        image = torch.linspace(-1, index % 4, 3 * SIDE * SIDE).view(3, SIDE, SIDE)
        return image, index % 4, os.getpid(), worker.num_workers if worker else 0


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(3, 8, 3)
        self.head = nn.Linear(8, 4)
        self.computed_in = torch.float32

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features = self.convolution(images)
        self.computed_in = features.dtype
        return nn.functional.cross_entropy(self.head(features.relu().mean((2, 3))), labels)


replays = 0
replay = torch.cuda.CUDAGraph.replay


def counted_replay(graph: Any) -> None:
    global replays
    replays += 1
    replay(graph)


torch.cuda.CUDAGraph.replay = counted_replay


def compile_mode() -> str:
    """The furthest that compiling got: a CUDA graph, Inductor's kernels, or Dynamo's trace."""
    if replays:
        return "reduce-overhead"
    if getattr(sys.modules.get("torch._inductor.metrics"), "generated_kernel_count", 0):
        return "true"
    dynamo = sys.modules.get("torch._dynamo.utils")
    return "traced" if dynamo and dynamo.counters["stats"]["unique_graphs"] else "false"


# From Python 3.14 a worker would otherwise run this file again.
multiprocessing.set_start_method("fork", force=True)
torch.set_num_threads(1)
loader = DataLoader(Images(), batch_size=32)
model = Classifier().cuda()
optimizer = torch.optim.AdamW(model.parameters())
processes = set()
batches = (batch for _ in itertools.count() for batch in loader)
for step, (images, labels, process, workers) in enumerate(batches):
    optimizer.zero_grad()
    model(images.to("cuda"), labels.to("cuda")).backward()
    optimizer.step()
    processes.add(int(process[0]))
    if step in REPORTED_STEPS:
        torch.save(model.state_dict(), "checkpoint.pt")
        unreduced = "tf32" if torch.backends.cuda.matmul.allow_tf32 else "fp32"
        seen = {
            "num_workers": int(workers[0]),
            "prefetch_factor": loader.prefetch_factor,
            "persistent_workers": len(processes) == int(workers[0]),
            "pin_memory": images.is_pinned(),
            "batch_size": len(images),
            "threads": torch.get_num_threads(),
            "precision": PRECISIONS.get(model.computed_in, unreduced),
            "cudnn_benchmark": torch.backends.cudnn.benchmark,
            "channels_last": model.convolution.weight.stride(1) == 1,
            "fused_optimizer": bool(optimizer.param_groups[0]["fused"]),
            "compile": compile_mode(),
        }
        print("seen:", json.dumps(seen), flush=True)
