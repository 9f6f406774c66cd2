"""Trains on slow data, does something that short trials miss, and prints what came of it all.

    late.py KIND [--workers N] [--delay SECONDS]

Each kind has a gain on offer that leaves the line `result: ...` as it is.
"""

import argparse
import time

import torch
from torch.utils.data import DataLoader, Dataset

KINDS = ("late_change", "second_stage", "last_line", "flag_scales_rate", "setup_after_loader")


class Rows(Dataset):
    def __init__(self, delay_s):
        self.rows, self.shift, self.delay_s = torch.rand(64, 8), 0.0, delay_s

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        time.sleep(self.delay_s)
        return self.rows[int(index)].sqrt() + self.shift


def train(model, optimizer, loader):
    for batch in loader:
        optimizer.zero_grad()
        (model(batch) - batch[:, :1]).square().mean().backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--delay", type=float, default=0.004)
    args = parser.parse_args()
    torch.manual_seed(0)
    data, model = Rows(args.delay), torch.nn.Linear(8, 1)
    loader = DataLoader(data, batch_size=4, num_workers=args.workers)
    if args.kind == "setup_after_loader":
        data.shift = -data.rows.mean().item()
    rate = 0.002 * (1 + args.workers if args.kind == "flag_scales_rate" else 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for epoch in range(40):
        if args.kind == "late_change" and epoch == 35:
            data.shift = 1.0
        train(model, optimizer, loader)
    if args.kind == "second_stage":
        data.rows = data.rows.flip(1)[:48]
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)
        for _ in range(10):
            train(model, optimizer, loader)
    if args.kind == "last_line":
        data.rows[:8] = 4.0
    with torch.no_grad():
        print(f"result: {torch.cat([model(batch) for batch in loader]).numpy().mean():.3f}")


if __name__ == "__main__":
    main()
