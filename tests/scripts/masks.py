"""Flips images with their masks, and waits for the card only at the end of each epoch."""

import os

import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2


class Pairs(Dataset):
    types = v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64})
    transform = v2.Compose([types, v2.RandomHorizontalFlip()])

    def __len__(self):
        return 32

    def __getitem__(self, index):
        pixels = torch.arange(16, dtype=torch.uint8).view(1, 4, 4)
        return self.transform(tv_tensors.Image(pixels), tv_tensors.Mask(pixels.clone()))


model = torch.nn.Conv2d(1, 1, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
loader = DataLoader(Pairs(), batch_size=8)
wrong = seen = pinned = 0
for _ in range(int(os.environ.get("EPOCHS", 10**6))):
    for images, masks in loader:
        wrong += int((images != masks).flatten(1).any(1).sum())
        seen, pinned = seen + len(images), pinned + masks.is_pinned()
        loss = model(images.cuda(non_blocking=True)).mean()
        torch.cuda._sleep(100_000_000)
        loss.backward()
        optimizer.step()
    loss.item()
print(f"{wrong} of {seen} masks are wrong, {pinned} batches were pinned")
