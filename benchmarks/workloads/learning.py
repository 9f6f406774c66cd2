"""Small jobs that really learn, and print their validation loss and time twice in each epoch.

| Kind         | Task                                                               |
|--------------|--------------------------------------------------------------------|
| `stripes`    | The direction of fine stripes, which a smaller picture loses       |
| `blobs`      | The corner of a large blob, which any size shows                   |
| `table`      | A function of 32 numbers, which needs many updates                 |
| `easy`       | A linear function with noisy labels, which needs few               |
| `photos`     | The classes of the folder that BENCH_PHOTOS names                  |
| `pretrained` | The same, with a ResNet-18 from the Hugging Face hub to start from |
| `placebo`    | As `table`, where `--size` only gives other random numbers         |
"""

from __future__ import annotations

import argparse
import gc
import math
import os
import time
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

# For each kind: the size of its pictures, its batch size, its epochs and its learning rate.
KINDS = {
    "stripes": (32, 32, 8, 1e-3),
    "blobs": (32, 32, 8, 3e-4),
    "table": (1, 16, 12, 3e-3),
    "easy": (1, 16, 12, 1e-3),
    "photos": (48, 16, 12, 3e-3),
    "pretrained": (64, 32, 2, 2e-3),
    "placebo": (1, 32, 10, 3e-3),
}
VALIDATED_SHARE = 0.25


def drawn_pictures(kind: str, count: int = 2048, side: int = 32) -> Any:
    labels, places = torch.randint(4, (count,)), torch.arange(side)
    rows, columns = places[None, :, None], places[None, None, :]
    if kind == "stripes":
        angle = (labels * math.pi / 4)[:, None, None]
        phase = 2 * math.pi * torch.rand(count, 1, 1)
        signal = 0.25 * torch.sin(2.2 * (rows * angle.cos() + columns * angle.sin()) + phase)
    else:
        y, x = ((0.25 + 0.5 * each[:, None, None]) * side for each in (labels // 2, labels % 2))
        signal = torch.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * (side / 6) ** 2))
    return (signal + 0.5 * torch.randn(count, side, side))[:, None], with_mistakes(labels, 4)


def with_mistakes(labels: torch.Tensor, classes: int) -> torch.Tensor:
    return torch.where(torch.rand(len(labels)) < 0.1, torch.randint(classes, labels.shape), labels)


def rows(kind: str, count: int = 8192) -> Any:
    features = torch.randn(count, 32)
    if kind == "easy":
        return features, with_mistakes(features[:, :2].argmax(1), 2)
    return features, torch.sin(1.5 * features[:, :4] @ torch.randn(4, 4) / 2).argmax(1)


def photos(side: int) -> Any:
    from torchvision import datasets, transforms  # type: ignore[import-untyped]

    def load(path: str) -> Any:
        picture = datasets.folder.Image.open(path)
        picture.draft("RGB", (side, side))
        return picture.convert("RGB").resize((side, side))

    folder = datasets.ImageFolder(os.environ["BENCH_PHOTOS"], transforms.ToTensor(), loader=load)
    order = torch.randperm(len(folder)).tolist()
    pictures, labels = torch.utils.data.default_collate([folder[index] for index in order])
    return (pictures - 0.5) / 0.25, labels


def network(kind: str, inputs: torch.Tensor) -> nn.Module:
    if inputs.dim() == 2:
        hidden = [nn.Linear(128, 128), nn.ReLU()] if kind != "easy" else []
        return nn.Sequential(nn.Linear(32, 128), nn.ReLU(), *hidden, nn.Linear(128, 4))
    if kind == "pretrained":
        return pretrained()
    layers: list[nn.Module] = []
    for before, after in zip((inputs.shape[1], 16, 32), (16, 32, 32)):
        layers += [
            nn.Conv2d(before, after, 3, 1 + (before > 3), 1),
            nn.BatchNorm2d(after),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10))


def pretrained() -> nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision import models

    model: nn.Module = models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    model.fc = nn.Linear(512, 10)
    return model


def validation_loss(model: nn.Module, loader: Any) -> float:
    model.eval()
    with torch.no_grad():
        total = sum(functional.cross_entropy(model(x), y, reduction="sum") for x, y in loader)
    model.train()
    return float(total)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--size", type=int)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--rate-factor", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    side, batch_size, epochs, rate = KINDS[args.kind]
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if args.kind in ("photos", "pretrained"):
        inputs, labels = photos(side)
    else:
        inputs, labels = drawn_pictures(args.kind) if side > 1 else rows(args.kind)
    if side > 1:
        inputs = functional.interpolate(inputs, args.size or side, mode="bilinear", antialias=True)
    torch.manual_seed(args.seed)
    model, first = network(args.kind, inputs), int(VALIDATED_SHARE * len(labels))
    if args.kind == "placebo":
        torch.manual_seed(1000 * args.seed + (args.size or 1))
    training = TensorDataset(inputs[first:], labels[first:])
    loader = DataLoader(training, args.batch_size or batch_size, shuffle=True)
    validation = DataLoader(TensorDataset(inputs[:first], labels[:first]), 100)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate * args.rate_factor)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    # The first full collection would otherwise be a large part of a short job's first epoch.
    gc.collect()
    began = time.perf_counter()
    for _ in range(epochs):
        for step, (features, wanted) in enumerate(loader, 1):
            optimizer.zero_grad()
            functional.cross_entropy(model(features), wanted).backward()
            optimizer.step()
            schedule.step()
            if step in (len(loader) // 2, len(loader)):
                loss = validation_loss(model, validation) / first
                print(f"loss {loss:.5f} seconds {time.perf_counter() - began:.3f}", flush=True)


if __name__ == "__main__":
    main()
