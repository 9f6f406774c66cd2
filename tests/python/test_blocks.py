"""Trials as blocks of one process: each starts from the same state, however the loop is written."""

import os
from pathlib import Path

import pytest

LOADER = "loader = DataLoader(table(), 8, shuffle=True)\n"
# Each ends after 40 steps, and says so.
LOOPS = {
    "epochs": """
for epoch in range(5):
    for batch in loader:
        learn(batch)
""",
    "a step limit in a function": """
def main(limit):
    step = 0
    while True:
        for batch in loader:
            learn(batch)
            step += 1
            if step == limit:
                return
main(40)
""",
    "a counter in an object": """
class Base:
    def step(self, batch):
        learn(batch)
class Trainer(Base):
    def __init__(self):
        self.__state = {"steps": []}
    def fit(self):
        while len(self.__state["steps"]) < 40:
            for batch in loader:
                super().step(batch)
                self.__state["steps"].append(1)
Trainer().fit()
""",
    "an endless generator made before the loop": """
def cycle():
    while True:
        yield from loader
batches = cycle()
for step in range(40):
    learn(next(batches))
""",
    "an iterator made before the loop": """
batches = iter(loader)
for step in range(40):
    try:
        batch = next(batches)
    except StopIteration:
        batches = iter(loader)
        batch = next(batches)
    learn(batch)
""",
    "a closure that reads the batch": """
def main():
    done = 0
    def step():
        nonlocal done
        assert len(batch[0]) == loader.batch_size
        learn(batch)
        done += 1
    while done < 40:
        for batch in loader:
            step()
main()
""",
    "an exit": """
import sys
step = 0
for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
    learn(batch)
    if (step := step + 1) == 40:
        sys.exit()
""",
    "folds around it": """
for fold in range(3):
    say("fold")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    train(loader, 5)
""",
}


def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@pytest.mark.parametrize("loop", LOOPS)
def test_a_short_job_is_run_whole_again_and_again_and_never_ends(server, loop):
    with server.blocks(LOADER + LOOPS[loop] + "say('saved')") as process:
        first = process.block(steps=None)
        tuned = process.block(steps=3, num_workers=2, batch_size=16, persistent_workers=True)
        assert children(process.pid) == []
        again = process.block(steps=None)
    assert len(first.steps) == len(again.steps) == 40 and again.losses == first.losses
    assert (tuned.effective["num_workers"], tuned.each("samples")) == (2, [16] * 3)
    assert again.effective == first.effective and first.said == again.said == []


def test_a_block_trains_as_a_fresh_process_does_with_a_schedule_that_refuses_extra_steps(server):
    model = """
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 1))
        optimizer = torch.optim.AdamW(model.parameters())
    """
    source = """
        loader = DataLoader(TensorDataset(torch.randn(64, 2, 3, 3), torch.ones(64, 1)), 8, True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=3 * len(loader))
        for epoch in range(3):
            for batch in loader:
                learn(batch)
                schedule.step()
    """
    others = [
        {"precision": "bf16", "channels_last": True, "fused_optimizer": True, "threads": 2},
        {"num_workers": 1, "batch_size": 16},
        {"batch_size": 2},
        {"probe": "model", "steps": 12},
        {"probe": "loader", "steps": 99},
        {"probe": "phases", "steps": 12},
        {"probe": "validation"},
        {"options": {"check_data": True}, "steps": 4},
    ]
    fresh = server.run(source, steps=None, model=model)
    with server.blocks(source, model) as process:
        assert process.block(steps=None).losses == fresh.losses
        for other in others:
            assert process.block(**{"steps": None, **other}).failed is None, other
            after = process.block(steps=None)
            assert (after.losses, after.effective) == (fresh.losses, fresh.effective), other
            assert len(after.steps) == 24 and after.failed is None


def test_a_loop_with_no_loader_does_not_validate_again_before_each_block(server):
    source = """
        rows = table().tensors
        model[0].register_forward_hook(lambda *_: None if model.training else say("evaluated"))
        for step in range(30):
            if step % 100 == 0:
                model.eval()
                with torch.no_grad():
                    for _ in range(50):
                        model(rows[0])
                model.train()
            learn([each[torch.randint(64, (8,))] for each in rows])
    """
    with server.blocks(source) as process:
        first, again = process.block(steps=None), process.block(steps=None)
    assert first.losses == again.losses and len(again.steps) >= 29 and again.said == ["evaluated"]


def test_a_diverged_block_leaves_no_nan_in_an_averaged_model_or_a_running_total(server):
    source = """
        import copy
        teacher, total = copy.deepcopy(model).requires_grad_(False), torch.zeros(())
        for features, target in itertools.cycle(DataLoader(table(), 8)):
            loss = (model(features) - teacher(features) - target).square().mean() + 0 * total
            learn_from = loss if len(features) == 8 else loss * float("nan")
            optimizer.zero_grad()
            learn_from.backward()
            optimizer.step()
            total += learn_from.detach()
            for average, weight in zip(teacher.parameters(), model.parameters()):
                average.data.lerp_(weight.data, 0.1)
    """
    with server.blocks(source) as process:
        before = process.block()
        assert process.block(batch_size=4).failed["kind"] == "diverged"
        assert process.block().losses == before.losses


def test_what_reading_leaves_in_a_data_set_does_not_reach_later_blocks(server):
    source = """
        import functools
        @functools.cache
        def decode(index):
            return os.getpid()
        class Lazy(Dataset):
            opened_by, cache = None, {}
            def __len__(self):
                return 16
            def __getitem__(self, index):
                self.opened_by = self.opened_by or os.getpid()
                owners = [self.opened_by, self.cache.setdefault(index, os.getpid()), decode(index)]
                assert owners == [os.getpid()] * 3
                return torch.ones(4), torch.ones(1)
        train(DataLoader(Lazy(), 8))
    """
    with server.blocks(source) as process:
        trials = [process.block(steps=4), process.block(steps=4, num_workers=2)]
    assert [trial.failed for trial in trials] == [None, None]


def test_a_knob_that_cannot_be_applied_fails_its_block_alone(server):
    with server.blocks("train(DataLoader(table(), 8))") as process:
        assert process.block(compile="no-such-mode").failed and process.block().failed is None


def test_validation_loaders_keep_the_keys_that_a_real_run_gives_them(server):
    source = """
        for epoch in range(3):
            train(DataLoader(table(), 8), 1)
            with torch.no_grad():
                for batch in DataLoader(table(16), 8):
                    model(batch[0])
    """
    fresh = server.run(source, None, "validation").finished["schedule"]
    with server.blocks(source) as process:
        process.block(steps=None)
        probed = process.block(None, "validation").finished["schedule"]
    same = ("loader_keys", "steps", "rounds", "complete")
    assert [probed[name] for name in same] == [fresh[name] for name in same]


@pytest.mark.parametrize(
    ("source", "is_whole_job"),
    [
        ("train(loader, 2)", True),
        ("train(loader, 2)\nmodel.eval()\nprint(model(table()[0][0]))", True),
        ("train(loader, 2)\ntrain(loader, 20)", False),
        ("def main():\n    train(loader, 2)\n    learn(table()[:8])\nmain()", False),
        ("for batch in loader:\n    learn(batch)\nfor batch in loader:\n    learn(batch)", False),
        (
            "for fold in range(3):\n"
            "    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)\n"
            "    train(loader, 2)",
            False,
        ),
    ],
)
def test_a_loop_is_not_taken_for_the_job_if_more_training_follows(server, source, is_whole_job):
    with server.blocks(f"loader = DataLoader(table(), 8)\n{source}") as process:
        process.block(steps=None)
        assert process.block(None, "validation").finished["schedule"]["complete"] == is_whole_job


def test_a_compiled_model_is_kept_beside_the_eager_one(server):
    model = """
        import torch._inductor.compile_fx as inductor
        inductor.compile_fx = lambda graph, *_, **__: say("compiled") or graph.forward
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    """
    with server.blocks("train(DataLoader(table(), 8))", model) as process:
        configs = [{}, {"compile": True}, {}, {"compile": True}, {"compile": True, "batch_size": 4}]
        trials = [process.block(**config) for config in configs]
    assert [trial.effective["compile"] for trial in trials] == [False, True, False, True, True]
    assert [len(trial.said) for trial in trials] == [0, 1, 0, 0, 1]


def test_many_blocks_leave_no_files_or_workers(server):
    def held(pid):
        return len(os.listdir(f"/proc/{pid}/fd")), children(pid)

    with server.blocks("train(DataLoader(table(), 8))") as process:
        process.block(steps=1)
        process.block(steps=1, num_workers=2)
        descriptors, _ = held(process.pid)
        for number in range(8):
            process.block(steps=1, num_workers=2, persistent_workers=number % 2 == 0)
        # A queue's thread may not have closed its pipe yet.
        assert held(process.pid) <= (descriptors + 8, []) and children(process.pid) == []


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("list(map(learn, DataLoader(table(256), 8)))", "no loop was found"),
        (
            "batches = itertools.cycle(DataLoader(table(), 8))\nwhile True: learn(next(batches))",
            "itertools.cycle",
        ),
        ("with torch.autocast('cpu'): train(DataLoader(table(), 8))", "inside an autocast region"),
        (
            """
            from concurrent.futures import ThreadPoolExecutor
            batches, pool = iter(DataLoader(table(), 8)), ThreadPoolExecutor(1)
            while True:
                learn(pool.submit(next, batches).result())
            """,
            "another thread reads its loader",
        ),
    ],
)
def test_a_script_whose_loop_cannot_be_run_again_says_why(server, source, words):
    with server.blocks(source) as process:
        assert process.refusal["kind"] == "unsupported" and words in process.refusal["message"]


def test_large_weights_are_restored_from_a_file(server):
    model = """
        model = nn.Sequential(nn.Linear(4, 4400), nn.Linear(4400, 4400), nn.Linear(4400, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    """
    source = "for _ in range(1000): say(model[1].weight.sum().item()); learn(table(2).tensors)"
    with server.blocks(source, model) as process:
        first, second = process.block(3), process.block(3)
    assert first.said[:3] == second.said[:3] and first.said[0] != first.said[2]
