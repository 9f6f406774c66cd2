"""A small transformer on variable-length sequences, with gradient accumulation and clipping.

The model is the limit, and the padded length changes from batch to batch.
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

ACCUMULATE = 2


def pad(rows: list[tuple[torch.Tensor, int]]) -> dict[str, torch.Tensor]:
    tokens = nn.utils.rnn.pad_sequence([row for row, _ in rows], batch_first=True)
    return {"tokens": tokens, "label": torch.tensor([label for _, label in rows])}


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(1000, 256)
        layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(256, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.embed(tokens)).mean(1))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    sequences = [torch.randint(1, 1000, (int(n),)) for n in torch.randint(8, 64, (2048,))]
    rows = [(tokens, int(tokens.float().mean() > 500)) for tokens in sequences]
    loader = DataLoader(
        rows, batch_size=args.batch, shuffle=True, collate_fn=pad, num_workers=args.workers
    )
    model = Classifier().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for epoch in range(args.epochs):
        started = time.perf_counter()
        for step, batch in enumerate(loader, start=1):
            with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
                logits = model(batch["tokens"].to(device))
                loss = nn.functional.cross_entropy(logits, batch["label"].to(device))
            (loss / ACCUMULATE).backward()
            if step % ACCUMULATE == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
        last = loss.item()
        rate = len(rows) / (time.perf_counter() - started)
        print(f"epoch {epoch} loss {last:.3f} samples/s {rate:.1f}")


if __name__ == "__main__":
    main()
