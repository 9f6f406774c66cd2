"""A small training whose loader repeats work in every epoch, or with `--fixed` does it once.

`function`, `backend` and `transformers` tokenize in the collate function. `partial` decodes
pictures. Run it with AUTOTUNE_CACHE_LIMIT=25MB, which holds half of them, as its `--fixed` does.
"""

from __future__ import annotations

import argparse
import io
import random
import re
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

KINDS = ("function", "backend", "transformers", "partial")
SAMPLES, VOCABULARY, SIDE = 1024, 1000, 128


class Pictures(Dataset):
    def __init__(self, kept: int) -> None:
        noise = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)
        file = io.BytesIO()
        PIL.Image.fromarray(noise).resize((500, 400)).save(file, "JPEG")
        self.jpeg = file.getvalue()
        self.kept = [self.decode() for _ in range(kept)]

    def decode(self) -> torch.Tensor:
        picture = PIL.Image.open(io.BytesIO(self.jpeg)).resize((SIDE, SIDE))  # partial
        return torch.from_numpy(np.array(picture))

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> Any:
        pixels = self.kept[index] if index < len(self.kept) else self.decode()
        return pixels[random.randrange(SIDE)].flatten().long(), index % 2


def encode(text: str) -> torch.Tensor:
    words = re.findall(r"\w{1,3}", text.lower())
    return torch.tensor([2 + zlib.crc32(each.encode()) % (VOCABULARY - 2) for each in words][:256])


def tokenizing(kind: str, words: list[str]) -> Callable[[list[str]], torch.Tensor]:
    """Gives a function that makes a padded batch of texts."""
    if kind == "function":
        return lambda texts: pad_sequence([encode(text) for text in texts], True)  # function
    backend = Tokenizer(models.WordPiece(unk_token="?"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    options: Any = {"vocab_size": VOCABULARY, "special_tokens": ["_", "?"], "show_progress": False}
    backend.train_from_iterator(words, trainers.WordPieceTrainer(**options))
    backend.enable_truncation(256)

    def with_backend(texts: list[str]) -> torch.Tensor:
        rows = [torch.tensor(code.ids) for code in backend.encode_batch(texts)]  # backend
        return pad_sequence(rows, True)

    if kind == "backend":
        return with_backend
    import transformers

    wrap: Any = transformers.PreTrainedTokenizerFast
    tokenizer = wrap(tokenizer_object=backend, pad_token="_")
    options = {"padding": True, "truncation": True, "max_length": 256, "return_tensors": "pt"}
    return lambda texts: tokenizer(texts, **options)["input_ids"]  # transformers


def text_loader(kind: str, fixed: bool) -> Any:
    letters = "abcdefghijklmnop"
    words = ["".join(random.choices(letters, k=random.randint(2, 9))) for _ in range(3000)]
    texts = [" ".join(random.choices(words, k=random.randint(50, 250))) for _ in range(SAMPLES)]
    tokenize = tokenizing(kind, words)
    inputs: list[Any] = [tokenize([text])[0] for text in texts] if fixed else [*texts]

    def collate(rows: list[Any]) -> Any:
        batch, labels = map(list, zip(*rows))
        ids = pad_sequence(batch, True) if fixed else tokenize(batch)
        return ids.masked_fill(torch.rand(ids.shape) < 0.15, 1), torch.tensor(labels)

    rows: Any = [(each, index % 2) for index, each in enumerate(inputs)]
    return DataLoader(rows, 32, shuffle=True, collate_fn=collate)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--epochs", type=int, default=2000)
    args = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    if args.kind == "partial":
        loader = DataLoader(Pictures(SAMPLES // 2 * args.fixed), 32, shuffle=True)
    else:
        loader = text_loader(args.kind, args.fixed)
    layers = nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 2)
    model = nn.Sequential(nn.EmbeddingBag(VOCABULARY, 128), *layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(args.epochs):
        began = time.perf_counter()
        for ids, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(ids), labels).backward()
            optimizer.step()
        print(f"samples/s {SAMPLES / (time.perf_counter() - began):.1f}")


if __name__ == "__main__":
    main()
