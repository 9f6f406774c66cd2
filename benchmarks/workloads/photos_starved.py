"""JPEG decoding feeds a fast device, so the loader's CPU time is the limit.

The model waits instead of computing, as the host does while an accelerator works.
"""

import argparse
import time

import torch
from photos import CLASSES, load_photos
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms  # type: ignore[import-untyped]


class WaitingModel(nn.Module):
    """Costs 12 ms a step plus 0.3 ms a sample, and almost no CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Linear(3, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        time.sleep(0.012 + 0.0003 * len(images))
        return self.head(images[:, :, 0, 0])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()

    torch.manual_seed(0)
    augment = transforms.Compose([transforms.RandomResizedCrop(args.size), transforms.ToTensor()])
    photos = load_photos(augment, repeats=8)
    loader = DataLoader(photos, batch_size=args.batch, shuffle=True, num_workers=args.workers)
    model = WaitingModel()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        started = time.perf_counter()
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rate = len(photos) / (time.perf_counter() - started)
        print(f"epoch {epoch} loss {loss.item():.3f} samples/s {rate:.1f}")


if __name__ == "__main__":
    main()
