"""An ordinary training script with PyTorch's defaults, for a ResNet or a small transformer."""

from __future__ import annotations

import argparse
import multiprocessing
import time

import torch
from networks import CLASSES, VOCABULARY, LanguageModel, resnet
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=["resnet", "transformer"])
parser.add_argument("--small", action="store_true", help="sleep in place of most of the work")
arguments = parser.parse_args()
SIDE, LENGTH = (8, 4) if arguments.small else (64, 256)


class Samples(Dataset):
    """Noisy images whose brightness gives their class, or runs of tokens that count upwards."""

    def __len__(self) -> int:
        return 50_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor | int]:
        if arguments.small:
            time.sleep(0.005)
        if arguments.model == "transformer":
            tokens = (index + torch.arange(LENGTH + 1)) % VOCABULARY
            return tokens[:-1], tokens[1:]
        label = index % CLASSES
        photo = torch.randn(1, 3, 2 * SIDE, 2 * SIDE) + label / CLASSES
        return torch.nn.functional.interpolate(photo, SIDE, mode="bilinear")[0], label


# From Python 3.14 a worker would otherwise run this file again.
multiprocessing.set_start_method("fork", force=True)
loader = DataLoader(Samples(), batch_size=8 if arguments.small else 64, shuffle=True)
if arguments.model == "resnet":
    model = (resnet((4,)) if arguments.small else resnet()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
else:
    width, layers = (8, 1) if arguments.small else (512, 4)
    model = LanguageModel(width, layers, LENGTH).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for epoch in range(100):
    for inputs, targets in loader:
        inputs, targets = inputs.to("cuda"), targets.to("cuda")
        optimizer.zero_grad()
        if arguments.model == "resnet":
            loss = torch.nn.functional.cross_entropy(model(inputs), targets)
        else:
            loss = model(inputs, targets)
        if arguments.small:
            torch.cuda._sleep(15_000_000)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
