"""Only reads its large files, but maps them as NumPy does by default: for writing."""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Tokens(Dataset):
    def __init__(self):
        self.kept = np.load("rows.npy", mmap_mode="r+")

    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        tokens = np.memmap("data.bin", dtype=np.uint16)
        assert bytes(tokens[:2]) == b"data"
        return (tokens[index * 10**6 :][:4] + self.kept[index]).astype(np.float32)


model = torch.nn.Linear(4, 1)
for batch in DataLoader(Tokens(), 4):
    time.sleep(0.005)
    model(batch).mean().backward()
