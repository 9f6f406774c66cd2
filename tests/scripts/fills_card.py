"""Waits on slow storage while it holds the share of its card's memory that its argument gives."""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 64_000

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.ones(4)


loader = DataLoader(Rows(), batch_size=4)
model = torch.nn.Linear(4, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
card = torch.cuda.get_device_properties(0)
print("trains on", card.uuid)
held = torch.empty(int(float(sys.argv[1]) * card.total_memory), dtype=torch.uint8, device="cuda")
for batch in loader:
    loss = model(batch.cuda()).mean()
    loss.backward()
    optimizer.step()
    loss.item()
