"""Each sample waits 5 ms, as on a network drive, so more workers than cores still help.

With W workers the rate is at most min(200 * W, batch / 0.020) samples/s.
Batches arrive in clumps of W, which misleads a short window or a median of step times.
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class RemoteRows(Dataset):
    def __len__(self) -> int:
        return 6400

    def __getitem__(self, index: int) -> dict[str, object]:
        time.sleep(0.005)
        label = index % 7
        return {"name": f"row-{index}", "features": torch.full((16,), label / 7), "label": label}


class WaitingModel(nn.Module):
    """Costs 20 ms a step and almost no CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Linear(16, 7)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        time.sleep(0.020)
        return self.head(features)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()

    torch.manual_seed(0)
    rows = RemoteRows()
    loader = DataLoader(rows, args.batch, shuffle=True, num_workers=args.workers)
    model = WaitingModel()
    optimizer = torch.optim.AdamW(model.parameters())

    for epoch in range(args.epochs):
        started = time.perf_counter()
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["features"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rate = len(rows) / (time.perf_counter() - started)
        print(f"epoch {epoch} loss {loss.item():.3f} samples/s {rate:.1f}")


if __name__ == "__main__":
    main()
