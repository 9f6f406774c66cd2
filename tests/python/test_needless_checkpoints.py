"""Checkpoints are skipped only where the training stays the same, and the memory has room."""

import random

import pytest
import torch
from autotune_harness.base.monkey_patches import MonkeyPatches
from autotune_harness.standalone import activation_room
from autotune_harness.standalone.free_memory import HostMemory
from autotune_harness.standalone.needless_checkpoints import CheckpointSkipper, is_recomputing
from driver import Server
from test_fixes import waste
from test_patch import adopt, script  # noqa: F401
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
STEPS = 4
COLLECTED = []


class Counted(nn.Linear):
    recomputed = 0

    def forward(self, x):
        Counted.recomputed += is_recomputing()
        return super().forward(x).tanh()


class Collecting(nn.Module):
    def forward(self, x):
        COLLECTED.append(x.square().mean())
        return x.sin()


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.zeros(4)

    def forward(self, x):
        self.mean.data.lerp_(x.detach().mean(0), 0.1)
        return x.sin()


class Noisy(nn.Module):
    def forward(self, x):
        return (x + random.random()).sin()


def train(call, middle, skips, between=lambda block, step: None):
    """All that the training leaves, and how often it recomputed."""
    torch.manual_seed(0)
    random.seed(0)
    stem, head = nn.Linear(4, 4), nn.Linear(4, 1)
    block = nn.Sequential(Counted(4, 4), middle(), nn.Linear(4, 4), nn.Tanh())
    model, patches = nn.ModuleList([stem, block, head]), MonkeyPatches("test")
    optimizer, Counted.recomputed = torch.optim.SGD(model.parameters(), lr=0.1), 0
    if skips:
        CheckpointSkipper(patches)
    try:
        for step in range(STEPS):
            between(block, step)
            COLLECTED.clear()
            output = head(call(block, stem(torch.randn(8, 4))))
            optimizer.zero_grad()
            (output.square().mean() + sum(COLLECTED)).backward()
            optimizer.step()
    finally:
        patches.undo()
    left = [*model.state_dict().values(), getattr(block[1], "mean", torch.ones(1)), torch.rand(1)]
    return [each.tolist() for each in left], Counted.recomputed


def recomputations(call, middle=nn.Dropout, **options):
    (plain, _), (skipping, count) = (train(call, middle, each, **options) for each in (False, True))
    assert skipping == plain
    return count


def reentrant(block, x):
    return checkpoint(block, x, use_reentrant=True)


def plain(block, x):
    return checkpoint(block, x, use_reentrant=False)


SPELLINGS = {
    "reentrant": reentrant,
    "not reentrant": plain,
    "no mode": checkpoint,
    "keyword": lambda block, x: checkpoint(block, input=x, use_reentrant=False),
    "closure": lambda block, x: checkpoint(lambda: block(x), use_reentrant=False),
    "method": lambda block, x: checkpoint(block.forward, x, use_reentrant=False),
    "sequential": lambda block, x: checkpoint_sequential(block, 2, x, use_reentrant=True),
    "decorator": lambda block, x: checkpoint(use_reentrant=False)(block)(x),
}


@pytest.mark.parametrize("call", SPELLINGS.values(), ids=SPELLINGS)
def test_only_the_first_step_recomputes_and_the_weights_stay_the_same(call):
    assert recomputations(call) == 1


def test_a_checkpoint_inside_another_is_skipped_a_step_later():
    assert recomputations(lambda block, x: plain(lambda y: plain(block, y).sin(), x)) == 3


def with_hook(block, x):
    if not block[0]._forward_hooks:
        block[0].register_forward_hook(lambda _, __, output: COLLECTED.append(output.mean()))
    return reentrant(block, x)


HARMFUL = {
    "batch norm": (plain, lambda: nn.BatchNorm1d(4)),
    "reentrant batch norm": (reentrant, lambda: nn.BatchNorm1d(4)),
    "batch norm in a segment": (SPELLINGS["sequential"], lambda: nn.BatchNorm1d(4)),
    "spectral norm": (plain, lambda: nn.utils.spectral_norm(nn.Linear(4, 4))),
    "moving average": (plain, Averaging),
    "python's generator": (plain, Noisy),
    "new dropout masks": (
        lambda block, x: checkpoint(block, x, use_reentrant=False, preserve_rng_state=False),
        nn.Dropout,
    ),
    "a loss without gradients": (reentrant, Collecting),
    "a hook's loss without gradients": (with_hook, nn.Identity),
    "outputs in a list": (
        lambda block, x: sum(
            [(pair := reentrant(lambda y: (block(y), [y.sin()]), x))[0], *pair[1]]
        ),
        nn.Identity,
    ),
}


@pytest.mark.parametrize(("call", "middle"), HARMFUL.values(), ids=HARMFUL)
def test_a_checkpoint_that_changes_the_training_stays(call, middle):
    assert recomputations(call, middle) == STEPS


def test_weights_that_a_reentrant_checkpoint_leaves_without_gradients_stay_untrained():
    assert recomputations(lambda block, x: reentrant(block, x.detach())) == 0


def test_checkpointing_returns_when_a_batch_norm_begins_to_train():
    def between(block, step):
        block[1].train(step >= STEPS - 1)

    assert recomputations(plain, lambda: nn.BatchNorm1d(4), between=between) == 2


def test_checkpointing_stays_on_a_full_host(monkeypatch):
    monkeypatch.setattr(activation_room, "host_memory", lambda: HostMemory(1 << 30, 1 << 20))
    assert recomputations(plain) == STEPS


CHECKPOINTED = """
    from torch.utils.checkpoint import checkpoint
    class Net(nn.Sequential):
        def forward(self, x):
            return self[2](checkpoint(self[1], self[0](x), use_reentrant=False))
    model = Net(nn.Linear(4, 8), nn.Sequential(nn.Linear(8, 8), {}), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
"""
LOOP = "train(DataLoader(table(), 8))"


def test_the_detector_names_the_call_and_what_stands_in_the_way(run):
    found = waste(run, LOOP, model=CHECKPOINTED.format("nn.Tanh()"))["gradient_checkpointing"]
    assert found["obstacle"] is None and found["step_s"] > 0 and found["site"]
    found = waste(run, LOOP, model=CHECKPOINTED.format("nn.BatchNorm1d(8)"))
    assert "`running_mean` of a BatchNorm1d" in found["gradient_checkpointing"]["obstacle"]


def test_the_patch_calls_the_fix_at_the_top(adopt):  # noqa: F811
    step = """
        loss = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).mean()
        loss.backward()
        opt.step()
    """
    result = adopt(script(step=step), gradient_checkpointing=False)
    assert result.added == ["import autotune_fixes", "autotune_fixes.checkpoint_only_when_needed()"]


# Each of 12 layers keeps 100 MiB for each position of a sequence, on a card of 8 GiB.
ON_THE_CARD = """
    from torch.utils.checkpoint import checkpoint
    class Large(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            size = x.shape[1] * (100 << 20)
            context.save_for_backward(torch.empty(size, dtype=torch.uint8, device="cuda"))
            return x.clone()
        @staticmethod
        def backward(context, gradient):
            context.saved_tensors
            return gradient
    calls = []
    class Layer(nn.Module):
        def forward(self, x):
            calls[-1] += 1
            return Large.apply(x)
    class Net(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            for layer in list(self)[1:]:
                x = checkpoint(layer, x, use_reentrant=False)
            return x
    model = Net(nn.Linear(4, 4), *[Layer() for _ in range(12)]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for length in {}:
        calls.append(-12)
        model(torch.ones(2, length, 4, device="cuda")).mean().backward()
        optimizer.step()
    say(calls)
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("card"), cards=1)
    yield server
    server.stop()


def recomputed_on(card, lengths):
    trial = card.run(ON_THE_CARD.format(lengths), None, model="", gradient_checkpointing=False)
    assert not trial.failed, trial.output
    return trial.said[0]


def test_a_late_long_batch_is_checkpointed_on_the_card(card):
    assert recomputed_on(card, [1, 1, 1, 60, 1]) == [12, 0, 0, 12, 0]


def test_a_card_keeps_the_activations_that_fit(card):
    first, *later = recomputed_on(card, [10, 10, 10])
    assert first == 12 and all(0 < each < 12 for each in later)


def test_kept_activations_leave_half_of_the_card_to_a_later_need(card):
    late = "torch.empty(4 << 30, dtype=torch.uint8, device='cuda').numel()"
    source = ON_THE_CARD.format([8] * 3).replace(
        ".mean()", f".mul(len(calls) < 3 or {late}).mean()"
    )
    trial = card.run(source, None, model="", gradient_checkpointing=False)
    assert not trial.failed and trial.said[0][-1] < 12, trial.output


@pytest.mark.parametrize(("length", "is_found"), [(2, True), (10, False), (50, False)])
def test_checkpoints_that_the_card_needs_are_no_finding(card, length, is_found):
    found = waste(card.run, ON_THE_CARD.format(f"itertools.repeat({length})"), model="")
    assert ("gradient_checkpointing" in found) == is_found
