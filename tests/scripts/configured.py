"""Takes its settings from the project's modules and files, and reads data and its own output."""

import importlib
import json
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

importlib.import_module("parts.model")
Path(sys.argv[1].removeprefix("--config=")).read_text()
Path(f"conf/size/{sys.argv[2]}.yaml").read_text()
Path("state.json").write_text("{}")
Path("state.json").read_text()


class Samples(Dataset):
    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        return torch.tensor(json.loads(Path("data/sample.json").read_text()))


model = torch.nn.Linear(1, 1)
for batch in DataLoader(Samples(), 4):
    time.sleep(0.005)
    model(batch).mean().backward()
