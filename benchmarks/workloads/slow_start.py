"""Starts slowly in a way that no fork skips, and then waits for its data.

It uses the card if there is one, and several ranks under torchrun. Each sample waits 2 ms and each
step 15 ms. Whenever its loop starts, it prints the memory and the children that it has.
"""

import argparse
import os
import threading
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self) -> int:
        return 64_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(0.002)
        return torch.randn(32), index % 10


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--start-up", type=float, default=20.0, help="in seconds")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        print("training on", torch.cuda.get_device_name())
    # A background thread, such as an experiment tracker has, rules out forking.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    time.sleep(args.start_up)
    model: nn.Module = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10)).to(device)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    loader = DataLoader(Rows(), batch_size=32, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters())

    for _ in range(50):
        pages = Path("/proc/self/statm").read_text().split()[1]
        children = Path("/proc/thread-self/children").read_text().split()
        print(f"process {os.getpid()} pages {pages} children {len(children)}")
        for features, labels in loader:
            loss = nn.functional.cross_entropy(model(features.to(device)), labels.to(device))
            if device == "cuda":
                torch.cuda._sleep(15_000_000)
            else:
                time.sleep(0.015)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


if __name__ == "__main__":
    main()
