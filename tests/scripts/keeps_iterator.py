"""Its loader makes one iterator for all epochs, without `DataLoader.__iter__`."""

import itertools

import torch
from torch.utils.data import DataLoader, get_worker_info


class Rows:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.ones(4), get_worker_info() is not None


class Repeats:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        while True:
            yield from self.batches


class EndlessLoader(DataLoader):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        object.__setattr__(self, "batch_sampler", Repeats(self.batch_sampler))
        self.iterator = None

    def __iter__(self):
        if self.iterator is None:
            self.iterator = self._get_iterator()
        yield from itertools.islice(self.iterator, len(self.batch_sampler.batches))


loader, model = EndlessLoader(Rows(), 8), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(20):
    for step, (features, in_worker) in enumerate(loader):
        if epoch == step == 0:
            print("in a worker:", bool(in_worker[0]), flush=True)
        optimizer.zero_grad()
        model(features).square().mean().backward()
        optimizer.step()
