"""A run of `verify --quality` finds the script's validation loss, or holds training data out."""

import pytest
from driver import MODEL

JOB = """
F = nn.functional
torch.manual_seed(0)
loader = DataLoader(table(), 16, shuffle=True)
x, y = torch.randn(25, 4), torch.randn(25, 1) + torch.arange(25)[:, None] / 5
others = DataLoader(TensorDataset(x, y), 10)
def criterion(output, wanted):
    return {loss}
def validate():
    {validation}
for epoch in range(3):
    model.train()
    for features, wanted in loader:
        optimizer.zero_grad()
        (criterion(model(features), wanted) / 2).backward()
        optimizer.step()
    one, two = ([each.detach() for each in model[n].parameters()] for n in (0, 2))
    say(criterion(F.linear(F.linear(x, *one).relu(), *two), y).item())
    validate()
"""
MSE = "F.mse_loss(output, wanted)"
OWN = "(output - wanted).abs().mean()"
IN_BATCHES = "model.eval(); [f'{criterion(model(a), b):.3f}' for a, b in others]"


def run(server, source, seed=0, held_out=None, model=MODEL, **config):
    server.run(source, steps=1, model=model)
    options = {"quality": {"seed": seed, "held_out": held_out}}
    trial = server.run(source, None, model=model, options=options, **config)
    assert trial.failed is None and trial.learning[-1]["has_ended"], trial.output
    return trial, [loss for each in trial.learning for loss in each["losses"]]


@pytest.mark.parametrize(
    ("loss", "validation"),
    [
        (MSE, IN_BATCHES),
        (OWN, IN_BATCHES),
        (f"{MSE} + 0.5 * {OWN}", IN_BATCHES),
        (
            MSE,
            "model.eval(); sum(F.mse_loss(model(a), b, reduction='sum') for a, b in others)",
        ),
        (MSE, "with torch.no_grad(): criterion(model(x), y).item()"),
        (MSE, "with torch.no_grad(): criterion(torch.cat([model(a) for a, _ in others]), y)"),
        (OWN, "model.eval(); sum(criterion(model(a), b) * len(b) for a, b in others) / 25"),
        (
            OWN,
            "model.eval(); o = model(x); F.mse_loss(o, y); (o - y).abs().sum(); pickle.dumps(o)",
        ),
        (MSE, "with torch.inference_mode(): criterion(copy.deepcopy(model).eval()(x), y)"),
        (MSE, f"{IN_BATCHES}; [criterion(model(a), b) for a, b in loader]"),
    ],
)
def test_the_scripts_own_loss_is_found_and_weighted_by_samples(server, loss, validation):
    trial, losses = run(
        server, "import copy, pickle" + JOB.format(loss=loss, validation=validation)
    )
    assert [each["loss"] for each in losses] == pytest.approx(trial.said, rel=1e-5)
    assert [(each["trained_samples"], each["samples"]) for each in losses] == [
        (64 * epoch, 25) for epoch in (1, 2, 3)
    ]


def test_an_accuracy_is_not_taken_for_a_loss(server):
    validation = "model.eval(); [((model(a) > 0) == (b > 0)).float().mean() for a, b in others]"
    trial, losses = run(server, JOB.format(loss=MSE, validation=validation))
    assert losses == [] and trial.learning[-1]["traits"]["validates_without_loss"]


def test_a_teachers_loss_in_the_training_step_is_no_validation(server):
    source = """
    teacher = nn.Linear(4, 1)
    for step in range(40):
        teacher.eval()
        with torch.no_grad():
            wanted = teacher(features := torch.randn(8, 4))
        learn((features, wanted))
    """
    assert run(server, source)[1] == []


def test_each_seed_gives_its_own_run_even_with_the_scripts_own_generator(server):
    source = JOB.format(loss=MSE, validation=IN_BATCHES)
    source = source.replace("True)", "True, generator=torch.Generator().manual_seed(1))")
    first, second, third = (run(server, source, seed)[0].said for seed in range(3))
    assert min(abs(first[0] - second[0]), abs(second[0] - third[0])) > 0
    assert second == run(server, source, 1)[0].said


HOLDING = """
model = nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
"""
COUNTING = """
numbers = torch.arange(100.0)[:, None]
loader = DataLoader(TensorDataset(numbers / 100, numbers), 10, shuffle=True, num_workers={workers})
for epoch in range(2):
    for batch in loader:
        before = [each.clone() for each in model.state_dict().values()]
        learn(batch)
        has_learnt = not all(map(torch.equal, before, model.state_dict().values()))
        say([has_learnt, batch[1].flatten().tolist()])
"""


@pytest.mark.parametrize(("workers", "size"), [(0, 10), (2, 20)])
def test_held_out_samples_teach_nothing_and_the_epoch_keeps_its_length(server, workers, size):
    source, held_out = COUNTING.format(workers=workers), {"samples": 20, "rounds": 2}
    trial, losses = run(server, source, 0, held_out, HOLDING, batch_size=size)
    trained, held = (
        {number for has_learnt, batch in trial.said if has_learnt == wanted for number in batch}
        for wanted in (True, False)
    )
    assert len(trial.said) == 200 // size and len(held) == 20 and trained.isdisjoint(held)
    assert [(each["trained_samples"] // 20, each["samples"]) for each in losses] == [
        (2, 20),
        (5, 20),
        (7, 20),
        (10, 20),
    ]
    # The model has hardly learnt anything yet.
    assert losses[0]["loss"] == pytest.approx(sum(each**2 for each in held) / 20, rel=0.05)


SCHEDULED = """
schedule = torch.optim.lr_scheduler.{}
for step in range(8):
    before = model[2].bias.item()
    optimizer.zero_grad()
    model(torch.zeros(1, 4)).sum().backward()
    optimizer.step()
    say(before - model[2].bias.item())
    {}schedule.step()
"""


@pytest.mark.parametrize(
    ("condition", "halvings"), [("", range(0, 16, 2)), ("step % 4 == 3 and ", [0] * 4 + [1] * 4)]
)
def test_the_factors_scale_each_update_and_speed_up_only_a_schedule_of_steps(
    server, condition, halvings
):
    source = SCHEDULED.format("ExponentialLR(optimizer, 0.5)", condition)
    trial, _ = run(server, source, learning_rate_factor=4.0, schedule_factor=2.0)
    assert trial.said == pytest.approx([0.04 * 0.5**each for each in halvings], abs=1e-7)
    assert trial.ready["learning_rate"] == 0.04
    traits = trial.learning[-1]["traits"]
    assert traits["uses_sgd"] and traits["has_proportional_rates"]
    assert traits["schedules_each_update"] == (not condition)


def test_a_schedule_with_rates_of_its_own_is_not_proportional_and_ends_safely(server):
    source = SCHEDULED.format("OneCycleLR(optimizer, 0.1, total_steps=20)", "")
    trial, _ = run(server, source, schedule_factor=3.0)
    assert not trial.learning[-1]["traits"]["has_proportional_rates"]


def test_weights_that_are_not_finite_fail_the_run(server):
    source = JOB.format(loss=MSE, validation=IN_BATCHES)
    server.run(source, steps=1)
    options = {"quality": {"seed": 0, "held_out": None}}
    assert (
        server.run(source, None, options=options, learning_rate_factor=1e20).failed["kind"]
        == "diverged"
    )
