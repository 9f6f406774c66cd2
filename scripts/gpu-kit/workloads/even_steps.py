"""Steps of even length, in which the card has far more to do than the host.

With TRAIN_SECONDS set it ends after about that long, and prints its samples per second.
"""

import argparse
import math
import os
import time

import torch
from torch.utils.data import DataLoader

BATCH, STEPS = 8, 25

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--wait", choices=["step", "epoch", "never"], default="step")
parser.add_argument("--limit", choices=["compute", "transfer"], help="copy in each step as well")
parser.add_argument("--sample-bytes", type=int, default=0, help="of the card, for each sample")
parser.add_argument("--small", action="store_true", help="sleep in place of the arithmetic")
arguments = parser.parse_args()
computes = arguments.limit != "transfer"
width = 3072 if computes and not arguments.small else 8

loader = DataLoader(range(BATCH * STEPS), BATCH)
model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(3))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
# The inputs stay on the card, since a plain copy to it would wait for the work before it.
inputs = torch.randn(width, width, device="cuda")
copied = torch.ones(1024 if computes else 128 << 20, dtype=torch.uint8)


def epoch() -> None:
    for indices in loader:
        held = torch.empty(len(indices) * arguments.sample_bytes, dtype=torch.uint8, device="cuda")
        if arguments.limit:
            copied.to("cuda")
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        if arguments.small and computes:
            loss.register_hook(lambda _: torch.cuda._sleep(25_000_000))
        loss.backward()
        optimizer.step()
        del held
        if arguments.wait == "step" and not arguments.limit:
            loss.item()
    if arguments.wait == "epoch":
        loss.item()


seconds = float(os.environ.get("TRAIN_SECONDS", math.inf))
# A trial has its own warm-up, and would take a loop before the endless one for the whole job.
if math.isfinite(seconds):
    epoch()
    torch.cuda.synchronize()
began, epochs = time.perf_counter(), 0
while time.perf_counter() - began < seconds:
    epoch()
    epochs += 1
torch.cuda.synchronize()
print(epochs * STEPS * BATCH / (time.perf_counter() - began))
