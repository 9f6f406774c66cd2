"""Trains on slow data, and validates on five times as much after each epoch.

With `--strict` it fails unless it has seen all of that.
"""

import multiprocessing
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Slow(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(0.003)
        return torch.ones(8)


if __name__ == "__main__":
    count = int(sys.argv[1])
    train, valid = DataLoader(Slow(count), 8), DataLoader(Slow(5 * count), 8)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        for batch in train:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        seen = 0
        in_workers = False
        with torch.no_grad():
            for batch in valid:
                seen += len(model(batch))
                in_workers |= bool(multiprocessing.active_children())
        assert "--strict" not in sys.argv or seen == 5 * count
        print(f"validated {seen} samples, in workers: {in_workers}")
