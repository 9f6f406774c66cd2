"""Trains on a card that needs a set time for each step, and waits for it as often as is asked."""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH = 32


class Rows(Dataset):
    def __init__(self, count: int, load_s: float) -> None:
        self.count, self.load_s = count, load_s

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        if index % BATCH == 0:
            time.sleep(self.load_s)
        return torch.ones(8)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--waits", choices=["step", "epoch", "never"], required=True)
    parser.add_argument("--steps", type=int, required=True, help="in an epoch")
    parser.add_argument("--step-ms", type=float, required=True)
    parser.add_argument("--load-ms", type=float, default=0)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--stop-after", type=int, default=10**9, help="steps; prints the rate")
    args = parser.parse_args()

    rows = Rows(BATCH * args.steps, args.load_ms / 1e3)
    loader = DataLoader(rows, BATCH, num_workers=args.workers, pin_memory=True)
    model = nn.Linear(8, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)

    def work(share: float) -> None:
        torch.cuda._sleep(int(share * args.step_ms * 1e6))

    model.register_forward_hook(lambda *_: work(0.3))
    model.weight.register_hook(lambda _: work(0.6))
    optimizer.register_step_pre_hook(lambda *_: work(0.1))
    # The first steps are not timed, nor is the first of several short epochs.
    skipped, done = min(args.steps, 10), 0
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    while done < skipped + args.stop_after:
        for batch in loader:
            loss = model(batch.cuda(non_blocking=True)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if args.waits == "step":
                loss.item()
            done += 1
            if done == skipped:
                began.record()
            if done == skipped + args.stop_after:
                ended.record()
                break
        if args.waits == "epoch":
            loss.item()
    torch.cuda.synchronize()
    print(f"samples/s {1e3 * BATCH * args.stop_after / began.elapsed_time(ended):.2f}")


if __name__ == "__main__":
    main()
