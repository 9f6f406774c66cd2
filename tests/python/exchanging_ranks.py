"""Trains several scripts on two gloo ranks, each with and without `exchange_once_per_update`.

`test_ddp_no_sync.py` runs this, and reads what the first rank prints."""

import contextlib
import json
import sys

import torch
import torch.distributed as dist
from autotune_harness.standalone import gradient_exchange
from torch import nn
from torch.nn.parallel import DistributedDataParallel

PASSES = 4


class Net(nn.Module):
    def __init__(self, has_spare):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
        self.spare = nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)] if has_spare else [])

    def forward(self, x, uses_spare):
        return self.layers(x) + (self.spare[0](x) if uses_spare else 0)


def own_clipping(model):
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    norm = sum(each.square().sum() for each in gradients).sqrt()
    for each in gradients:
        each.mul_(0.1 / norm)
    return float(norm)


def train(
    batches=16,
    clips=False,
    flushes=True,
    drops=False,
    reads=(),
    readers=(0, 1),
    skips=(),
    has_own=False,
    **options,
):
    """Gives the weights and the log, and the number of passes that have exchanged."""
    torch.manual_seed(0)
    has_spare = options.get("find_unused_parameters", False)
    model = DistributedDataParallel(Net(has_spare), **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    torch.manual_seed(1 + dist.get_rank())
    logged, exchanging, step = [], [], 0
    model.module.register_forward_pre_hook(
        lambda *_: exchanging.append(model.require_backward_grad_sync)
    )
    for _ in range(3):
        if drops:
            optimizer.zero_grad()
        for number in range(1, batches + 1):
            step += 1
            updates = number % PASSES == 0 or (flushes and number == batches)
            with model.no_sync() if has_own and number % 2 else contextlib.nullcontext():
                loss = (
                    model(torch.randn(4, 4), has_spare and (step + dist.get_rank()) % 5 == 0)
                    .square()
                    .mean()
                )
                if step not in skips:
                    loss.backward()
            if step in reads and dist.get_rank() in readers:
                norm = float(model.module.layers[0].weight.grad.norm())
                logged += [norm] * (len(readers) == 2)
            if updates:
                logged += [own_clipping(model)] if clips else []
                optimizer.step()
                optimizer.zero_grad()
    values = torch.cat([each.flatten() for each in model.state_dict().values()])
    return torch.cat([values, torch.tensor(logged)]), sum(exchanging)


def main(rank, file):
    dist.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    gradient_exchange._PATIENCE_FOR_RANKS_S = 3.0
    results = {}
    for name, options in json.loads(sys.argv[2]).items():
        own, own_exchanges = train(**options)
        undo = gradient_exchange.exchange_once_per_update()
        fixed, exchanges = train(**options)
        undo()
        error = ((fixed - own).abs() / (1 + own.abs())).max()
        dist.all_reduce(error, dist.ReduceOp.MAX)
        results[name] = float(error), own_exchanges, exchanges
    if rank == 0:
        print(json.dumps(results), flush=True)
    dist.destroy_process_group()


torch.multiprocessing.start_processes(main, (sys.argv[1],), 2, start_method="fork")
