"""A job that holds much memory: 0.4 GB of weights under Adam, or 3 million records in a list."""

from __future__ import annotations

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Records(Dataset):
    def __init__(self, count: int) -> None:
        self.rows = [{"name": f"row-{number}", "value": number / count} for number in range(count)]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.full((8,), self.rows[index]["value"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["weights", "records"])
    has_weights = parser.parse_args().kind == "weights"
    width, depth = (4096, 6) if has_weights else (64, 1)
    data = Records(96 if has_weights else 3_000_000)
    model = nn.Sequential(nn.Linear(8, width), *(nn.Linear(width, width) for _ in range(depth)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
    for rows in DataLoader(data, batch_size=8 if has_weights else 1024, shuffle=True):
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()
        if not has_weights and optimizer.state[model[0].bias]["step"] >= 1000:
            break


if __name__ == "__main__":
    main()
