"""Learns a line, and validates after each epoch. Each step waits, so a larger batch is faster.

Its first argument is the number of features that the model sees, of the two that it needs.
"""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
features = torch.randn(1000, 8)
targets = features[:, :2].sum(1, keepdim=True) + torch.randn(1000, 1)
features = features[:, : int(sys.argv[1])]
loader = DataLoader(TensorDataset(features[:800], targets[:800]), batch_size=10, shuffle=True)
model = nn.Linear(features.shape[1], 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.004)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=640)
for _ in range(8):
    for rows, wanted in loader:
        time.sleep(0.0005 * rows.shape[1])
        optimizer.zero_grad()
        nn.functional.mse_loss(model(rows), wanted).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        loss = nn.functional.mse_loss(model(features[800:]), targets[800:])
    torch.save(model.state_dict(), "model.pt")
print(f"loss {loss:.4f}")
