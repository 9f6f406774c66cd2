"""Nearly every batch has a new shape, for which `cudnn.benchmark` times its kernels again."""

from __future__ import annotations

import argparse
import functools
import time

import torch
from networks import CLASSES, resnet
from torch.utils.data import DataLoader

torch.backends.cudnn.benchmark = True
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--small", action="store_true", help="sleep in place of most of the work")
arguments = parser.parse_args()


@functools.cache
def time_kernels(_shape: int) -> None:
    """The simulated card has no cuDNN, so this takes the place of its search."""
    time.sleep(0.02 if torch.backends.cudnn.benchmark else 0)


def loss_on(model: torch.nn.Module, number: int) -> torch.Tensor:
    sides = (8, 8) if arguments.small else (96 + 2 * (number % 25), 96 + 2 * (number // 25))
    outputs = model(torch.randn(16, 3, *sides, device="cuda"))
    if arguments.small:
        time_kernels(number)
        torch.cuda._sleep(10_000_000)
    return torch.nn.functional.cross_entropy(outputs, torch.randint(CLASSES, (16,), device="cuda"))


def main() -> None:
    torch.manual_seed(0)
    training = DataLoader(range(400), shuffle=True)
    model = (resnet((4,)) if arguments.small else resnet()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(arguments.epochs):
        model.train()
        for number in training:
            optimizer.zero_grad()
            loss_on(model, int(number)).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            losses = [loss_on(model, int(number)) for number in DataLoader(range(20))]
        print(f"validation loss {torch.stack(losses).mean():.4f}")


if __name__ == "__main__":
    main()
