"""Trains on the GPU, and fails if it finds none."""

import torch
from torch.utils.data import DataLoader

assert torch.cuda.is_available(), "no GPU in the trial"
loader = DataLoader(torch.randn(4096, 3, 8, 8), 8, num_workers=1)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.Conv2d(2, 2, 3)).cuda()
optimizer = torch.optim.Adam(model.parameters())
while True:
    for batch in loader:
        torch.cuda._sleep(20_000_000)
        optimizer.zero_grad()
        model(batch.to("cuda")).square().mean().backward()
        optimizer.step()
