"""Saves, downloads and compiles in the general folder that every cache variable names."""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader

general = Path(sys.argv[1])
download = Path(os.environ["HF_HUB_CACHE"], "models--a--b", "weights")
if not download.exists():
    print("downloading")
    download.parent.mkdir()
    download.write_text("weights")
compile_once = 'mkdir -p "$0" && [ -e "$0/$1" ] || { echo "compiling $1" && touch "$0/$1"; }'
compilers = ["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"]

model = torch.nn.Linear(4, 1)
for step, batch in enumerate(DataLoader(torch.ones(10**5, 4), 8)):
    time.sleep(0.005)
    model(batch).mean().backward()
    if step == 1:
        for name in compilers:
            subprocess.run(["sh", "-c", compile_once, os.environ[name], name], check=True)
        for name in ("last.pt", "checkpoints/last.pt", "new.pt"):
            torch.save(model.state_dict(), general / name)
        print("saved")
