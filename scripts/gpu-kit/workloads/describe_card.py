"""Runs one kernel on the first visible card, and prints what the card and its torch are."""

import json

import torch

torch.ones(1, device="cuda").item()
card = torch.cuda.get_device_properties(0)
facts = {
    "card": card.name,
    "card_bytes": card.total_memory,
    "torch": torch.__version__,
    "cuda": torch.version.cuda,
    "cudnn": torch.backends.cudnn.version(),
    "torch_folder": torch.__path__[0],
}
print(json.dumps(facts))
