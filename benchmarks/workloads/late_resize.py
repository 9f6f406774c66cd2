"""Jitters whole photos and then shrinks them. `--fixed` shrinks them once, before training."""

from __future__ import annotations

import argparse
import io
import time
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms  # type: ignore[import-untyped]


class Photos(Dataset):
    def __init__(self, transform: Any, shrink_once: Any = None) -> None:
        noise = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)
        file = io.BytesIO()
        PIL.Image.fromarray(noise).resize((500, 400)).save(file, "JPEG")
        self.jpeg, self.transform = file.getvalue(), transform
        self.small = shrink_once and [shrink_once(self.decode()) for _ in range(len(self))]

    def decode(self) -> Any:
        return PIL.Image.open(io.BytesIO(self.jpeg)).convert("RGB")

    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> Any:
        return self.transform(self.small[index] if self.small else self.decode()), index % 2


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()

    jitter, resize = transforms.ColorJitter(0.3, 0.3, 0.3, 0.05), transforms.Resize((64, 64))
    if args.fixed:
        dataset = Photos(transforms.Compose([jitter, transforms.ToTensor()]), shrink_once=resize)
    else:
        dataset = Photos(transforms.Compose([jitter, resize, transforms.ToTensor()]))
    loader = DataLoader(dataset, batch_size=8, shuffle=True)
    layers = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(args.epochs):
        began = time.perf_counter()
        for pictures, labels in loader:
            loss = nn.functional.cross_entropy(model(pictures), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rate = len(dataset) / (time.perf_counter() - began)
        print(f"epoch {epoch}: loss {loss.item():.3f} samples/s {rate:.0f}")


if __name__ == "__main__":
    main()
