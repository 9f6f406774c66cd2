"""A small language model under accelerate, with its defaults."""

from __future__ import annotations

import argparse

import torch
from accelerate import Accelerator
from networks import language_model, random_texts
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--small", action="store_true", help="sleep in place of most of the work")
arguments = parser.parse_args()


def main() -> None:
    torch.manual_seed(0)
    accelerator = Accelerator()
    training = DataLoader(random_texts(6400, arguments.small), batch_size=64, shuffle=True)
    validation = DataLoader(random_texts(640, arguments.small), batch_size=64)
    model = language_model(arguments.small)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    model, optimizer, training, validation = accelerator.prepare(
        model, optimizer, training, validation
    )
    for _ in range(arguments.epochs):
        model.train()
        for tokens, following in training:
            optimizer.zero_grad()
            accelerator.backward(model(tokens, following))
            optimizer.step()
        model.eval()
        with torch.no_grad():
            losses = [model(tokens, following) for tokens, following in validation]
        print(f"validation loss {torch.stack(losses).mean():.4f}")


if __name__ == "__main__":
    main()
