"""A small training with one kind of slow code, or with `--fixed` rewritten as its finding says.

The costly line of each kind ends in a comment that names the kind.
"""

from __future__ import annotations

import argparse
import copy
import time
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

KINDS = ("loop", "samples", "arrays", "average")
WIDTH, CLASSES, DECAY = 1024, 10, 0.99


def collate(rows: list[Any], fault: str | None) -> tuple[torch.Tensor, torch.Tensor]:
    start = np.random.randint(WIDTH)
    crops = [signal[start : start + WIDTH] for signal, _ in rows]
    labels = torch.tensor([label for _, label in rows])
    if fault == "arrays":
        return torch.tensor(crops), labels  # arrays
    return torch.from_numpy(np.stack(crops)), labels


def loss_of(scores: torch.Tensor, labels: torch.Tensor, fault: str | None) -> torch.Tensor:
    if fault == "loop":
        targets = torch.zeros_like(scores)
        for row in range(len(labels)):
            for column in range(CLASSES):
                targets[row, column] = labels[row] == column  # loop
    else:
        targets = (labels[:, None] == torch.arange(CLASSES)[None, :]).float()
    if fault == "samples":
        total = torch.zeros(())
        for row in range(len(labels)):
            total = total + (scores[row].softmax(0) - targets[row]).square().sum()  # samples
        return total / len(labels)
    return (scores.softmax(1) - targets).square().sum(1).mean()


def update(average: nn.Module, model: nn.Module, fault: str | None) -> None:
    if fault == "average":
        latest = copy.deepcopy(model).state_dict()  # average
        state = average.state_dict()
        average.load_state_dict({e: DECAY * state[e] + (1 - DECAY) * latest[e] for e in state})
    else:
        torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 1 - DECAY)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--epochs", type=int, default=2000)
    args = parser.parse_args()
    fault = None if args.fixed else args.kind
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    signals = np.random.default_rng(0).random((2048, 2 * WIDTH), np.float32)
    rows: Any = [(signal, index % CLASSES) for index, signal in enumerate(signals)]
    loader = DataLoader(rows, 64, shuffle=True, collate_fn=lambda each: collate(each, fault))
    layers = [each for _ in range(4) for each in (nn.Linear(128, 128), nn.ReLU())]
    model = nn.Sequential(nn.Linear(WIDTH, 128), *layers, nn.Linear(128, CLASSES))
    average = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(args.epochs):
        began, samples = time.perf_counter(), 0
        for features, labels in loader:
            optimizer.zero_grad()
            loss_of(model(features), labels, fault).backward()
            optimizer.step()
            with torch.no_grad():
                update(average, model, fault)
            samples += len(labels)
        print(f"samples/s {samples / (time.perf_counter() - began):.1f}")


if __name__ == "__main__":
    main()
