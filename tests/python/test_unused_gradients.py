"""Weights are frozen only while nothing uses their gradients, and the script sees no difference."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
from autotune_harness.base.monkey_patches import MonkeyPatches
from autotune_harness.standalone.unused_gradients import WeightFreezer
from test_fixes import waste
from test_patch import adopt, script  # noqa: F401
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STEPS, LATE = 6, 4


def nothing(job):
    pass


def train(freezes, before=nothing, forward=None, after_backward=nothing):
    torch.manual_seed(0)
    patches = MonkeyPatches("test")
    job = SimpleNamespace(backbone=nn.Sequential(nn.Linear(4, 4), nn.Tanh()), seen=[], step=0)
    job.head = nn.Linear(4, 1)
    job.model = nn.Sequential(job.backbone, job.head)
    job.untrained = WeightFreezer((), patches).untrained if freezes else None
    try:
        job.optimizer = torch.optim.SGD(job.head.parameters(), lr=0.1)
        for job.step in range(STEPS):
            before(job)
            job.model.zero_grad()
            x = torch.randn(8, 4)
            job.loss = (forward(job, x) if forward else job.model(x)).square().mean()
            job.loss.backward(retain_graph=True)
            after_backward(job)
            job.optimizer.step()
    finally:
        patches.undo()
    job.is_frozen = not job.backbone[0].weight.requires_grad
    return job


def compared(**parts):
    plain, job = train(False, **parts), train(True, **parts)
    assert all(map(torch.equal, plain.model.parameters(), job.model.parameters()))
    assert job.seen == plain.seen
    return job


def test_a_backbone_without_an_optimizer_is_frozen_and_the_training_stays_the_same():
    def clip_the_head(job):
        job.seen.append(nn.utils.clip_grad_norm_(job.head.parameters(), 0.1).item())

    assert compared(after_backward=clip_the_head).is_frozen


def test_the_script_and_its_copies_of_the_model_still_see_trainable_weights():
    def look(job):
        job.model.to("cpu").requires_grad_(True)
        for model in (job.model, copy.deepcopy(job.model), pickle.loads(pickle.dumps(job.model))):
            job.seen.append([each.requires_grad for each in model.parameters()])

    assert compared(before=look).is_frozen


def test_the_scripts_own_freezing_counts():
    def toggle(job):
        job.backbone.requires_grad_(job.step != LATE)
        job.seen.append(job.backbone[0].weight.requires_grad)

    compared(before=toggle)


def hook_features(job, x):
    features = job.backbone(x)
    features.register_hook(lambda gradient: job.seen.append(gradient.sum().item()))
    return job.head(features)


def hook_weight(job):
    job.backbone[0].weight.register_hook(lambda gradient: job.seen.append(gradient.sum().item()))


def hook_layer(job):
    job.backbone[1].register_full_backward_hook(lambda *_: job.seen.append(job.step))


def at(step, action):
    return lambda job: action(job) if job.step == step else None


USES = {
    "clipping": {
        "after_backward": lambda job: nn.utils.clip_grad_norm_(job.model.parameters(), 0.1)
    },
    "autograd.grad": {
        "after_backward": lambda job: torch.autograd.grad(job.loss, job.backbone.parameters())
    },
    "update by hand": {
        "after_backward": lambda job: [p.data.sub_(p.grad) for p in job.backbone.parameters()]
    },
    "a weight's hook": {"before": at(0, hook_weight)},
    "a layer's hook": {"before": at(0, hook_layer)},
    "an activation's hook": {"forward": hook_features},
    "reentrant checkpoint": {
        "forward": lambda job, x: checkpoint(job.head, job.backbone(x), use_reentrant=True)
    },
}


@pytest.mark.parametrize("parts", USES.values(), ids=USES)
def test_gradients_that_are_used_are_never_dropped(parts):
    job = compared(**parts)
    assert not job.is_frozen and job.untrained.ended_by is None


def test_clipping_after_several_passes_is_seen_before_anything_is_frozen():
    model, patches = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), MonkeyPatches("test")
    untrained = WeightFreezer((), patches).untrained
    try:
        optimizer = torch.optim.SGD(model[1].parameters(), lr=0.1)
        for _ in range(2):
            for _ in range(4):
                model(torch.ones(2, 4)).sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
    finally:
        patches.undo()
    assert untrained.ended_by is None and not untrained.has_frozen


def new_optimizer(job):
    job.optimizer = torch.optim.SGD([p for p in job.model.parameters() if p.requires_grad], lr=0.1)


LATE_USES = {
    "optimizer": {"before": at(LATE, new_optimizer)},
    "group": {
        "before": at(
            LATE, lambda job: job.optimizer.add_param_group({"params": job.backbone.parameters()})
        )
    },
    "a weight's hook": {"before": at(LATE, hook_weight)},
    "a layer's hook": {"before": at(LATE, hook_layer)},
    "an activation's hook": {
        "forward": lambda job, x: hook_features(job, x) if job.step >= LATE else job.model(x)
    },
    "a loss of the backbone": {
        "forward": lambda job, x: job.backbone(x) if job.step == LATE else job.model(x)
    },
}


@pytest.mark.parametrize("parts", LATE_USES.values(), ids=LATE_USES)
def test_a_late_use_thaws_the_weights_in_time(parts, capsys):
    assert not compared(**parts).is_frozen
    assert capsys.readouterr().err.count("freeze_untrained is off from here on") == 1


@pytest.mark.parametrize(
    "read",
    [
        lambda job: [each.grad for each in job.backbone.parameters()],
        lambda job: torch.autograd.grad(job.loss, job.backbone.parameters()),
    ],
)
def test_a_late_read_gets_zeros_once_and_is_named(read):
    def log(job):
        if job.step >= LATE:
            job.seen.append(all(bool(each.any()) for each in read(job)))

    job = train(True, after_backward=log)
    assert job.seen == [False, True]
    assert "reads their gradients (test_unused_gradients.py:" in job.untrained.ended_by


def test_a_compiled_model_stops_computing_the_gradients():
    compiled = []

    def forward(job, x):
        compiled[:] = compiled if job.step else [torch.compile(job.model, backend="aot_eager")]
        return compiled[0](x)

    job = compared(forward=forward)
    assert job.is_frozen and job.backbone[0].weight.grad is None


@pytest.mark.parametrize("is_whole_step", [False, True])
def test_clipping_in_compiled_code_counts_as_reading(is_whole_step):
    model, patches = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), MonkeyPatches("test")
    WeightFreezer(model[1].parameters(), patches)

    def backward():
        model(torch.ones(2, 4)).sum().backward()

    @torch.compile(backend="eager")
    def update():
        if is_whole_step:
            backward()
        return sum(each.grad.norm() for each in model.parameters() if each.grad is not None)

    try:
        for _ in range(STEPS):
            if not is_whole_step:
                backward()
            update()
    finally:
        patches.undo()
    assert model[0].weight.requires_grad


HEAD_ONLY = """
    backbone = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
    model = nn.Sequential(backbone, nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model[1].parameters(), lr=0.01)
"""
LOOP = "train(DataLoader(table(), 8))"
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 1)"
DDP = """
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
model = nn.parallel.DistributedDataParallel(model)
"""


def test_the_detector_names_the_weights(run):
    found = waste(run, LOOP, model=HEAD_ONLY)["freeze_untrained"]
    assert found["detail"].startswith("40 weights, those of the Sequential built at ")
    assert found["obstacle"] is None


@pytest.mark.parametrize(
    ("source", "obstacle"),
    [(f"optimizer.register_step_pre_hook(lambda *_: {CLIP} and None)\n", "reads"), (DDP, "DDP")],
)
def test_the_detector_says_what_uses_them(run, source, obstacle):
    assert obstacle in waste(run, source + LOOP, model=HEAD_ONLY)["freeze_untrained"]["obstacle"]


def test_weights_that_the_script_updates_by_hand_are_no_finding(run):
    source = """
        for batch in DataLoader(table(6400), 8):
            backbone.zero_grad()
            learn(batch)
            for weight in backbone.parameters():
                weight.data -= 0.01 * weight.grad
    """
    assert "freeze_untrained" not in waste(run, source, model=HEAD_ONLY)


LOGS_NOW_AND_THEN = """
    step = 0
    for epoch in range(10):
        for batch in DataLoader(table(800), 8):
            model.zero_grad()
            learn(batch)
            if (step := step + 1) % 300 == 0:
                print(max(each.grad.abs().max() for each in model.parameters()))
"""


def test_the_proof_gets_to_a_rare_reader_of_gradients(server):
    options = {"model": HEAD_ONLY, "plan": {"uncut_steps": 320}}
    original = server.side(LOGS_NOW_AND_THEN, **options)
    assert (original["ending"], original["ended_fixes"]) == ("script", {})
    assert original["steps"] == 320 + 6 * 2
    frozen = server.side(LOGS_NOW_AND_THEN, freeze_untrained=True, **options)
    assert "reads their gradients" in frozen["ended_fixes"]["freeze_untrained"]


def test_a_block_inherits_no_frozen_weights(server):
    source = "for batch in DataLoader(table(6400), 8):\n    learn(batch)\n"
    source += "    say(backbone[0].weight.grad_fn is None and backbone(batch[0]).requires_grad)"
    with server.blocks(source, model=HEAD_ONLY) as process:
        assert process.block(freeze_untrained=True).said[:4] == [True, False, False, False]
        assert all(process.block().said)


def test_the_patch_calls_the_fix_at_the_top(adopt):  # noqa: F811
    text = script().replace("nn.Linear(4, 1),", "nn.Linear(4, 4), nn.Linear(4, 1),")
    result = adopt(
        text.replace("model.parameters()", "model[1].parameters()"), freeze_untrained=True
    )
    assert result.added == ["import autotune_fixes", "autotune_fixes.freeze_untrained_weights()"]
