"""A GPU step that is nearly all copying or, when it is heavy, nearly all computing."""

import torch
from torch.utils.data import DataLoader

HEAVY = False

rows = torch.ones(8 if HEAVY else 16384, 1024)
loader = DataLoader(range(10**6), 8)
model = torch.nn.Linear(1024, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
if HEAVY:
    model.weight.register_hook(lambda _: torch.cuda._sleep(100_000_000))
for _ in loader:
    batch = rows.to("cuda")
    optimizer.zero_grad()
    model(batch[:1]).square().mean().backward()
    optimizer.step()
