"""A small transformer with needless work in its passes, or with `--fixed` without it."""

from __future__ import annotations

import argparse
import time
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertConfig, BertForSequenceClassification

KINDS = ("checkpoints", "unfrozen", "attention")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--epochs", type=int, default=2000)
    parser.add_argument("--scale", type=int, default=1)
    args = parser.parse_args()
    fault = None if args.fixed else args.kind
    torch.manual_seed(0)
    length, batch_size = (512, 2) if args.kind == "attention" else (64, 16)
    configure: Any = BertConfig
    config = configure(
        vocab_size=500,
        hidden_size=96,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=384,
        # The CPU's fused kernel has no dropout.
        attention_probs_dropout_prob=0.0,
        attn_implementation="eager" if fault == "attention" else "sdpa",
    )
    model = BertForSequenceClassification(config).train()
    if fault == "checkpoints":
        model.gradient_checkpointing_enable()
    if args.kind == "unfrozen" and args.fixed:
        model.bert.requires_grad_(False)
    trained = model.classifier if args.kind == "unfrozen" else model
    optimizer = torch.optim.AdamW(trained.parameters(), lr=1e-4)
    count = 8 * batch_size * args.scale
    data = TensorDataset(torch.randint(1, 500, (count, length)), torch.randint(2, (count,)))
    loader = DataLoader(data, batch_size, shuffle=True)
    for _ in range(args.epochs):
        began = time.perf_counter()
        for ids, labels in loader:
            loss = model(input_ids=ids, labels=labels).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"samples/s {count / (time.perf_counter() - began):.1f}")


if __name__ == "__main__":
    main()
