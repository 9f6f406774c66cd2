"""Trains a little, and does one of the things that scripts do, for `test_run.py`.

An action gives a list of numbers, and may save files in the folder. `LOADERS` reads them back.
"""

import copy
import dataclasses
import gc
import json
import signal
import subprocess
import sys
import weakref

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import PretrainedConfig, PreTrainedModel

IMAGES = torch.randn(8, 2, 4, 4, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 2, 3), nn.Linear(8, 1)

    def forward(self, images):
        maps = self.conv(images)
        with torch.autocast("cuda", enabled=False):
            maps = maps.tanh()
        # Only validation has a view, which channels_last does not allow.
        return self.head(maps.flatten(1) if self.training else maps.view(len(maps), -1))


class Published(PreTrainedModel):
    config_class = PretrainedConfig

    def __init__(self, config, net=None):
        super().__init__(config)
        self.net = net or Net()
        self.post_init()

    def _init_weights(self, _module):
        pass


class Unsized(Dataset):
    def __getitem__(self, index):
        return IMAGES[index]

    def __len__(self):
        raise RuntimeError("ask the sampler")


@dataclasses.dataclass
class DataclassLoader(DataLoader):
    rows: torch.Tensor

    def __post_init__(self):
        super().__init__(self.rows, 4)


def build_loader(action):
    kinds = {
        "dataclass_loader": (DataclassLoader, [IMAGES], {}),
        "unsized_dataset": (DataLoader, [Unsized(), 4], {"sampler": range(8)}),
    }
    kind, args, options = kinds.get(action, (DataLoader, [IMAGES, 4], {}))
    return kind(*args, **options)


class Job:
    def __init__(self, loader, folder):
        torch.manual_seed(0)
        self.loader, self.folder, self.model = loader, folder, Net().cuda()
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.003)

    def step(self, images):
        self.optimizer.zero_grad()
        # Small enough that no update overflows in fp16.
        (self.model(images.cuda()).mean() / 64).backward()
        self.optimizer.step()

    def train(self):
        for images in self.loader:
            self.step(images)
        return numbers(self.model)

    def path(self, name):
        return f"{self.folder}/{name}"


def numbers(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()]).tolist()


def outputs(model):
    return model(IMAGES.cuda()).flatten().tolist()


def save_state(job):
    torch.save(job.model.state_dict(), job.path("state"))


def save_whole_model(job):
    torch.save(job.model, job.path("whole"))


def script(job):
    torch.jit.script(job.model).save(job.path("torchscript"))


def trace(job):
    traced = torch.jit.trace(job.model, IMAGES.cuda())
    traced.save(job.path("torchscript"))
    return [str(traced.inlined_graph).count("aten::to")]


def export(job):
    torch.export.save(torch.export.export(job.model, (IMAGES.cuda(),)), job.path("export.pt2"))


def safetensors(job):
    save_file(copy.deepcopy(job.model).state_dict(), job.path("safetensors"))
    save_file(job.model.state_dict(), job.path("safetensors"))


def save_pretrained(job):
    Published(PretrainedConfig(), job.model).save_pretrained(job.path("pretrained"))


def moving_average(job):
    average = copy.deepcopy(job.model)
    job.train()
    for mean, new in zip(average.state_dict().values(), job.model.state_dict().values()):
        mean.lerp_(new, 0.5)
    return numbers(average) + outputs(average)


def resume(job):
    torch.save([job.model.state_dict(), job.optimizer.state_dict()], job.path("checkpoint"))
    job.train()
    weights, state = torch.load(job.path("checkpoint"))
    job.model.load_state_dict(weights)
    job.optimizer.load_state_dict(state)
    return [bool(state["param_groups"][0]["fused"]), state["state"][0]["exp_avg"].is_contiguous()]


def autograd_grad(job):
    images = IMAGES.cuda().requires_grad_()
    return torch.autograd.grad(job.model(images).sum(), images)[0].flatten().tolist()


def input_gradient(job):
    for _ in range(8):
        job.train()
    noise = torch.zeros_like(IMAGES).cuda().requires_grad_()
    job.model(IMAGES.cuda() + noise).mean().backward()
    return noise.grad.flatten().tolist()


def validate(job):
    with torch.no_grad():
        results = outputs(job.model.eval())
    job.model.train()
    return results


def prune_through_a_view(job):
    job.model.conv.weight.data.view(-1)[:5] = 1
    return nn.utils.parameters_to_vector(job.model.parameters()).tolist()


def start_a_subprocess(job):
    code = "import os, sys; sys.exit('AUTOTUNE_SETTINGS' in os.environ)"
    return [subprocess.run([sys.executable, "-c", code]).returncode]


def catch_an_error(job):
    try:
        job.model(torch.ones(1, 2, 9, 9, device="cuda"))
    except RuntimeError:
        return [1]


def raise_from_a_signal_handler(job):
    class Preempted(Exception):
        pass

    class Interrupted(dict):
        """Has the signal arrive while the harness looks through a model's arguments."""

        def values(self):
            signal.raise_signal(signal.SIGUSR1)

        __iter__ = values

    def handle(*_):
        raise Preempted

    signal.signal(signal.SIGUSR1, handle)
    job.model.register_forward_pre_hook(
        lambda _, args: args[0].values() if isinstance(args[0], dict) else None
    )
    try:
        job.model(Interrupted())
    except Preempted:
        return [1]


def train_a_second_model(job):
    second = Job(job.loader, job.folder)
    trained, reference = second.train(), weakref.ref(second.model)
    del second
    gc.collect()
    return [*trained, reference() is None]


def nothing(job):
    pass


ACTIONS = {"dataclass_loader": nothing, "unsized_dataset": nothing}
for each in (
    *(save_state, save_whole_model, script, trace, export, safetensors, save_pretrained),
    *(moving_average, resume, autograd_grad, input_gradient, validate, prune_through_a_view),
    *(start_a_subprocess, catch_an_error, raise_from_a_signal_handler, train_a_second_model),
):
    ACTIONS[each.__name__] = each


def load_weights(weights):
    model = Net().cuda()
    model.load_state_dict(weights)
    return outputs(model)


def load_checkpoint(path):
    job, (weights, state) = Job(build_loader(None), None), torch.load(path)
    job.model.load_state_dict(weights)
    job.optimizer.load_state_dict(state)
    return job.train()


LOADERS = {
    "state": lambda path: load_weights(torch.load(path)),
    "whole": lambda path: outputs(torch.load(path, weights_only=False)),
    "torchscript": lambda path: outputs(torch.jit.load(path)),
    "export.pt2": lambda path: outputs(torch.export.load(path).module()),
    "safetensors": lambda path: load_weights(load_file(path)),
    "pretrained": lambda path: outputs(Published.from_pretrained(path).net.train().cuda()),
    "checkpoint": load_checkpoint,
}


def main(action, folder):
    job = Job(build_loader(action), folder)
    print("said", json.dumps(job.train() + (ACTIONS[action](job) or []) + job.train()))
