"""Steps and samples are counted rightly in loops of many shapes."""

import pytest


def test_samples_come_from_the_sampler_and_not_from_a_padded_shape(run):
    source = """
        def pad(rows):
            return {"names": ["row"] * len(rows), "tokens": nn.utils.rnn.pad_sequence(rows)}
        rows = [torch.ones(3 + index, 4) for index in range(20)]
        while True:
            for batch in DataLoader(rows, 8, collate_fn=pad):
                learn([batch["tokens"], batch["tokens"][..., :1]])
    """
    assert run(source, steps=6).each("samples") == [8, 8, 4] * 2


def test_a_streams_short_last_batch_is_counted(run):
    source = """
        class Stream(IterableDataset):
            def __iter__(self):
                return iter(table(20))
        train(DataLoader(Stream(), 8))
    """
    assert run(source, steps=6).each("samples") == [8, 8, 4] * 2


def test_a_script_that_ends_sends_all_its_steps(run):
    trial = run("train(DataLoader(table(), 8), 3)", steps=None)
    assert (len(trial.steps), len(trial.losses), trial.failed) == (24, 16, None)


def test_durations_and_pauses_add_up_to_the_scripts_own_clock(run):
    source = """
        loader, valid = DataLoader(table(32), 8, num_workers=1), DataLoader(table(16), 8)
        for epoch in range(3):
            began = time.perf_counter()
            for index, batch in enumerate(loader):
                learn(batch)
                if index == 1:
                    for _ in valid:
                        time.sleep(0.05)
            say(time.perf_counter() - began)
            time.sleep(0.2)
    """
    trial = run(source, steps=None)
    pauses = trial.each("paused_s")
    assert [index for index, pause in enumerate(pauses) if pause >= 0.1] == [1, 4, 5, 8, 9]
    # The script's interval holds the harness's, and the rest is one call at each end.
    measured = sum(trial.each("duration_s")) + sum(pauses[1::4])
    assert 0.8 * sum(trial.said) < measured <= sum(trial.said)
    assert all(queued is not None for queued in trial.each("queued"))


def test_evaluating_on_the_training_loader_is_a_pause(run):
    source = """
        loader = DataLoader(table(32), 8)
        for epoch in range(2):
            train(loader, 1)
            for batch in loader:
                time.sleep(0.02)
    """
    trial = run(source, steps=None)
    assert len(trial.steps) == 8
    assert trial.steps[4]["paused_s"] >= 0.06


def test_a_second_training_loader_is_no_pause(run):
    trial = run("""
        for other, batch in zip(DataLoader(table(999), 2), DataLoader(table(999), 8)):
            learn(batch)
    """)
    assert set(trial.each("samples")) == {8}
    assert set(trial.each("paused_s")[2:]) == {0}


def test_reading_a_window_ahead_loses_no_step_or_time(run):
    source = """
        batches = iter(DataLoader(table(), 8))
        while window := list(itertools.islice(batches, 4)):
            for features, target in window:
                time.sleep(0.01)
                nn.functional.mse_loss(model(features), target).backward()
            optimizer.step()
    """
    trial = run(source, steps=None)
    assert (len(trial.steps), trial.ready["loader"]["wave"]) == (8, 4)
    assert sum(trial.each("duration_s")) >= 0.08


UPDATES = {
    "a subclass that steps twice": "optimizer.step()",
    "a scaler that skips": "scaler.step(optimizer); scaler.update()",
}


@pytest.mark.parametrize("update", UPDATES)
def test_accumulation_sets_the_wave(run, update):
    source = f"""
        class Mine(torch.optim.SGD):
            def step(self):
                super().step()
        optimizer = Mine(model.parameters(), lr=1e-6)
        scaler = torch.amp.GradScaler("cpu", 3e38, enabled={"scaler" in update})
        for index, (features, target) in enumerate(DataLoader(table(999), 8, num_workers=2), 1):
            scaler.scale(100 * nn.functional.mse_loss(model(features), target)).backward()
            if index % 3 == 0:
                {UPDATES[update]}
                optimizer.zero_grad()
    """
    trial = run(source)
    assert (trial.ready["loader"]["wave"], trial.failed) == (6, None)


OWN_ITERATORS = {
    "no loader": "batches = [table()[:8]]",
    "a loader read once": "batches = list(DataLoader(table(), 8))",
}


@pytest.mark.parametrize("batches", OWN_ITERATORS)
def test_a_loop_with_its_own_iterator_gets_the_model_knobs(run, batches):
    trial = run(f"{OWN_ITERATORS[batches]}\ntrain(batches)", precision="bf16", fused_optimizer=True)
    assert (trial.ready["loader"], set(trial.each("samples"))) == (None, {1})
    assert (trial.effective["precision"], trial.effective["fused_optimizer"]) == ("bf16", True)
    assert "{num_workers}" in trial.ready["inert"]["num_workers"]


def test_steps_go_on_when_cycle_repeats_what_it_kept(run):
    trial = run("train(itertools.cycle(DataLoader(table(), 8)))", steps=40)
    assert trial.each("samples") == [8] * 40


def test_updates_by_hand_are_steps(run):
    source = """
        model = nn.Linear(4, 1)
        for features, target in DataLoader(table(999), 8):
            nn.functional.mse_loss(model(features), target).backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight -= 0.01 * weight.grad
                    weight.grad = None
    """
    trial = run(source, model="", precision="bf16")
    assert trial.effective["precision"] == "bf16"
    assert "fused_optimizer" in trial.ready["inert"]


def test_gradients_from_autograd_grad_are_steps(run):
    trial = run("""
        for features, target in DataLoader(table(999), 8):
            loss = nn.functional.mse_loss(model(features), target)
            weights = list(model.parameters())
            for weight, grad in zip(weights, torch.autograd.grad(loss, weights)):
                weight.grad = grad
            optimizer.step()
    """)
    assert trial.each("samples") == [8] * 20


PROBED = """
    class Rows(Dataset):
        def __len__(self):
            return 16
        def __getitem__(self, index):
            # A fork reads some batches, to find their size.
            if os.getpid() == main:
                say("load")
            return torch.ones(4), torch.ones(1)
    loader, main = DataLoader(Rows(), 2), os.getpid()
    while True:
        for batch in loader:
            say(batch[0].sum().item())
            learn(batch)
            batch[0].zero_()
"""


def test_the_loader_probe_restarts_epochs_and_skips_the_model(run):
    trial = run(PROBED, probe="loader", steps=24, num_workers=0)
    assert trial.each("epoch_start") == ([True] + [False] * 7) * 3
    assert [said for said in trial.said if said != "load"] == [8]


def test_the_model_probe_replays_copies(run):
    trial = run(PROBED, probe="model", steps=24)
    assert trial.said.count("load") == 8
    assert {said for said in trial.said if said != "load"} == {8}
    assert not any(trial.each("one_off")[4:])
    assert trial.each("samples") == [2] * 24


def test_the_model_probe_keeps_the_length_of_the_epoch_in_which_it_starts_to_replay(run):
    trial = run(PROBED, probe="model", steps=24)
    assert trial.each("epoch_start") == ([True] + [False] * 7) * 3


@pytest.mark.parametrize(
    ("statement", "kind", "words"),
    [
        ("batch[1] /= 0", "diverged", "the loss became"),
        ("torch.empty(1 << 50)", "oom", "allocate"),
        ("raise KeyError('label')", "crashed", "KeyError: 'label'"),
    ],
)
def test_failures_are_classified(run, statement, kind, words):
    source = f"""
        for index, batch in enumerate(DataLoader(table(999), 8)):
            if index == 30:
                {statement}
            learn(batch)
    """
    failed = run(source, steps=None).failed
    assert failed["kind"] == kind
    assert words in failed["message"]


def test_one_bad_loss_is_enough_although_the_weights_survive(run):
    source = """
        for index, batch in enumerate(DataLoader(table(999), 8)):
            learn(batch)
            if index == 100:
                (model(batch[0]).sum() + float("inf")).backward()
    """
    assert run(source, steps=None).failed["kind"] == "diverged"


def test_a_trial_still_collects_its_garbage(run):
    source = """
        import weakref
        cycle = nn.Identity()
        cycle.itself = [cycle]
        cycle = weakref.ref(cycle)
        kept = [[] for _ in range(10**6)]
        say(cycle() is None)
        train(DataLoader(table(), 8))
    """
    assert run(source).said == [True]


def test_a_collection_has_as_much_to_look_at_as_in_a_plain_run(run):
    source = """
        import gc
        say([gc.get_freeze_count(), any(each is nn.Linear for each in gc.get_objects())])
        train(DataLoader(table(), 8))
    """
    assert run(source).said == [[0, True]]


def test_the_search_for_models_leaves_a_data_sets_transforms_alone(run):
    source = """
        class Rows(Dataset):
            def __len__(self): return 64
            def __getitem__(self, index):
                say(nn.Module.__call__.__module__)
                return torch.ones(4), torch.ones(1)
        train(DataLoader(Rows(), 8), 1)
    """
    assert set(run(source, steps=None).said) == {"torch.nn.modules.module"}


def test_timed_steps_do_not_ask_nvml_for_the_gpus(run):
    source = """
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        for index, batch in enumerate(DataLoader(table(), 8)):
            say(torch.cuda._nvml_based_avail())
            learn(batch)
    """
    assert run(source, steps=None).said == [True] + [False] * 7


def test_stopping_runs_no_finally_block(run):
    source = """
        try:
            for batch in DataLoader(table(), 8):
                learn([batch[0], batch[1] / 0])
        finally:
            say("saved")
    """
    trial = run(source, steps=None)
    assert (trial.failed["kind"], trial.said) == ("diverged", [])
