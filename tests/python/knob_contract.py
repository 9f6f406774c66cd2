"""Applies knobs to a live training on the simulated card, and undoes them in a given order.

`test_knob_contract.py` runs this in a process of its own, once for each case on standard input.
"""

import json
import os
import sys
import traceback
from types import SimpleNamespace

import torch
import torch._dynamo.mutation_guard
from autotune_harness.base.monkey_patches import MonkeyPatches
from autotune_harness.knobs.active import ActiveKnobs
from autotune_harness.loop.hooks import LoopHooks
from autotune_harness.loop.iterators import Iterators
from autotune_harness.loop.sample_order import SampleOrder
from autotune_harness.loop.tracked_loader import CountedLoader
from autotune_harness.loop.tracker import LoopTracker, StepObserver
from torch import nn
from torch.utils.data import DataLoader

TORCH_OBJECTS = [torch, torch.Tensor, torch.autograd, torch.autocast, torch.amp.GradScaler]
TORCH_OBJECTS += [nn.Module, torch.optim.Optimizer, DataLoader]


def callables(holder):
    return {name: id(value) for name, value in vars(holder).items() if callable(value)}


def state(model, optimizer, loader, loop):
    """All that a knob might change, but for the values that training changes."""
    moments = [optimizer.state[weight] for weight in model.parameters()]
    hooks = [name for name in vars(model) if name.endswith("_hooks")]
    backends = torch.backends
    return {
        "torch": [callables(each) for each in TORCH_OBJECTS],
        "flags": [torch.get_num_threads(), backends.cudnn.benchmark, backends.cudnn.allow_tf32],
        "matmul": torch.get_float32_matmul_precision(),
        "weights": [
            (each.stride(), each.dtype, each._backward_hooks) for each in model.parameters()
        ],
        "modules": [
            (set(vars(each)), [len(vars(each)[name]) for name in hooks]) for each in model.modules()
        ],
        "moments": [
            {name: (each[name].stride(), each[name].device) for name in each} for each in moments
        ],
        "optimizer": [dict(optimizer.defaults), set(vars(optimizer))],
        "groups": [{**group, "params": None} for group in optimizer.param_groups],
        "loader": [dict(vars(loader)), dict(vars(loader.batch_sampler))],
        "loop": [
            callables(loop),
            sum(map(len, loop._handlers.values())),
            len(loop.models._actions),
        ],
    }


def differences(before, after):
    return set(repr(before).split(", ")) ^ set(repr(after).split(", "))


def check(config, undo_order):
    patches = MonkeyPatches("test")
    loop = LoopHooks(lambda: None, patches)
    loop.activate()
    knobs, tracker = ActiveKnobs(loop, patches, []), LoopTracker(loop, StepObserver())
    start = SimpleNamespace(seed=0, shuffle_seed=0, cache=None)
    SampleOrder(start, loop.loaders, patches, knob_share=lambda _: None)
    Iterators(loop, tracker, lambda origin: CountedLoader(origin, None), patches)
    loop.subscribe(tracker, patches)
    loader = DataLoader(torch.randn(8, 2, 4, 4), 4, num_workers=1)
    loop.loaders.training_key = loop.loaders.origin(loader).key
    model = nn.Sequential(
        nn.Conv2d(2, 2, 3), nn.Conv2d(2, 2, 1), nn.Flatten(), nn.Linear(8, 1)
    ).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0)

    def train(batches):
        for batch in batches:
            optimizer.zero_grad()
            model(batch.cuda()).mean().backward()
            optimizer.step()
        return knobs.read()

    def output():
        return model(torch.ones(1, 2, 4, 4, device="cuda")).item()

    own = train(loader)
    # The search for models, which patches torch, ends after some steps.
    for _ in range(8):
        train(loader)
    before, expected = state(model, optimizer, loader, loop), {**own, **config}
    own_output = output()
    assert all(own[name] != config[name] for name in config), f"{own} is what the script has"
    knobs.apply(config)
    assert train(loader) == expected, (knobs.read(), expected)
    for name in undo_order:
        knobs.undo(name)
        expected[name] = own[name]
        assert train(loader) == expected, (name, knobs.read(), expected)
    after = state(model, optimizer, loader, loop)
    for name in after:
        assert after[name] == before[name], f"{name}: {differences(before[name], after[name])}"
    assert output() == own_output


# torch patches `nn.Module` itself when it first compiles.
torch._dynamo.mutation_guard.install_generation_tagging_init()
for line in sys.stdin:
    if (child := os.fork()) == 0:
        try:
            check(**json.loads(line))
            print(json.dumps(None), flush=True)
        except Exception:
            print(json.dumps(traceback.format_exc()), flush=True)
        os._exit(0)
    if os.waitpid(child, 0)[1] != 0:
        print(json.dumps("the check died"), flush=True)
