"""A deep, narrow network, whose steps are all kernel launches. Its validation keeps the outputs."""

from __future__ import annotations

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--small", action="store_true", help="a few layers only")
arguments = parser.parse_args()


def main() -> None:
    torch.manual_seed(0)
    inputs, labels = torch.randn(1600, 32), torch.randint(2, (1600,))
    training = DataLoader(TensorDataset(inputs[160:], labels[160:]), batch_size=8, shuffle=True)
    validation = DataLoader(inputs[:160], batch_size=8)
    depth = 2 if arguments.small else 40
    layers = (each for _ in range(depth) for each in (nn.Linear(32, 32), nn.LayerNorm(32)))
    model = nn.Sequential(*layers, nn.Linear(32, 2)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(arguments.epochs):
        for rows, targets in training:
            loss = nn.functional.cross_entropy(model(rows.cuda()), targets.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            outputs = torch.cat([model(rows.cuda()) for rows in validation])
        print(f"validation loss {nn.functional.cross_entropy(outputs, labels[:160].cuda()):.4f}")


if __name__ == "__main__":
    main()
