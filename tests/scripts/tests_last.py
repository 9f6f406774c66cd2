"""Waits for its data, and ends with a test on a stream that each worker would read in full."""

import argparse
import threading
import time

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset


class Slow(Dataset):
    def __len__(self):
        return 320

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.ones(4)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.ones(64, 4))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    # A process with a thread cannot be forked.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    loader = DataLoader(Slow(), 8, shuffle=True, num_workers=args.workers)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(20):
        for batch in loader:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    with torch.no_grad():
        tests = DataLoader(Stream(), 8, num_workers=args.workers)
        print("tested", sum(len(model(batch)) for batch in tests))


if __name__ == "__main__":
    main()
