"""A small loop whose habits are named by its arguments, and which prints what it meets."""

import os
import random
import sys
import time

import torch
from torch.utils.data import DataLoader

habits = set(sys.argv[1:])
print("arguments", sys.argv[1:], "tracker", os.environ.get("WANDB_MODE"), os.environ.get("NOTE"))
if "fails" in habits:
    raise SystemExit("the data set is missing")
if "own-folder" in habits:
    os.mkdir("run")
    with open("run/settings.txt", "w") as settings:
        settings.write("first")
if "named-batches" in habits:
    torch.multiprocessing.set_sharing_strategy("file_system")


def announce(_worker):
    print("worker", os.getpid())


# Large enough for several threads, whose pool would hang a fork.
torch.set_num_threads(2)
rows = (torch.ones(512, 512) @ torch.ones(512, 512)).sin()[:64, :4]
valid = DataLoader(rows[:16], 8)
if "slow-data" in habits:
    print("building")
    time.sleep(1)
loader = DataLoader(rows, 8, shuffle=True, worker_init_fn=announce)
print("batches", len(loader), "random", random.random(), "threads", torch.get_num_threads())
if "never-trains" in habits:
    sys.exit()

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
(torch.ones(512, 512) @ torch.ones(512, 512)).sin()
torch.set_num_threads(1)
real = "REAL" in os.environ
for _ in range(1 if real else 10**6):
    for batch in loader:
        time.sleep(0.02)
        model(batch).mean().backward()
        optimizer.step()
    with torch.no_grad():
        for held_out in valid:
            model(held_out)
with open("result.txt", "w") as result:
    result.write(f"{len(batch)} {next(iter(valid)).shape[0]} {os.environ.get('WANDB_MODE')}")
sys.exit(7)
