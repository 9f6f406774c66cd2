"""Prints the samples per second of the native runner's training step, written in plain PyTorch."""

import argparse
import time

import torch
from networks import CLASSES, resnet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("batch_size", type=int)
parser.add_argument("image_size", type=int)
parser.add_argument("--compile", action="store_true")
parser.add_argument("--small", action="store_true", help="warm up for one step only")
arguments = parser.parse_args()
batch_size, side = arguments.batch_size, arguments.image_size

torch.backends.cudnn.benchmark = True
images = torch.randn(batch_size, 3, side, side).to(memory_format=torch.channels_last).pin_memory()
labels = torch.randint(CLASSES, (batch_size,)).pin_memory()
model = resnet().to("cuda", memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)
forward = torch.compile(model) if arguments.compile else model


def step() -> None:
    with torch.autocast("cuda", torch.bfloat16):
        logits = forward(images.to("cuda", non_blocking=True))
    targets = labels.to("cuda", non_blocking=True)
    torch.nn.functional.cross_entropy(logits.float(), targets, label_smoothing=0.1).backward()
    optimizer.step()
    optimizer.zero_grad()


for _ in range(1 if arguments.small else 10):
    step()
torch.cuda.synchronize()
began, steps = time.perf_counter(), 0
while time.perf_counter() - began < 1.0:
    step()
    steps += 1
torch.cuda.synchronize()
print(steps * batch_size / (time.perf_counter() - began))
