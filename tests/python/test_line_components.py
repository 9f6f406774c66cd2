"""The line probe looks inside a framework, and tells Python's time from the kernels'."""

from collections import Counter

import pytest

FRAMEWORK = """
import functools, time, torch
from torch import nn

def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper

class Callback:
    def after_step(self):
        pass

class Uploader(Callback):
    def after_step(self):
        time.sleep(0.01)

class Average:
    @logged
    def update(self):
        time.sleep(0.01)

class Gate(nn.Module):
    def forward(self, x):
        time.sleep(0.01)
        return x

class Blur:
    def __call__(self, x):
        time.sleep(0.005)
        return x

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 800
    def __getitem__(self, index):
        return Blur()(torch.ones(4))

class Trainer:
    def fit(self, model, optimizer, loader, callbacks):
        for batch in loader:
            self.step(model, optimizer, batch)
            for callback in callbacks:
                callback.after_step()

    def step(self, model, optimizer, batch):
        model(batch).sum().backward()
        optimizer.step()
        Average().update()
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_what_a_framework_runs_is_named(run, tmp_path, workers):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "coach.py").write_text(FRAMEWORK)
    source = f"""
        import sys
        sys.path.append({str(folder)!r})
        import coach
        class Mine(coach.Callback):
            def after_step(self):
                time.sleep(0.01)
        model.append(coach.Gate())
        loader = DataLoader(coach.Rows(), 2, num_workers={workers})
        coach.Trainer().fit(model, optimizer, loader, [coach.Uploader(), Mine()])
    """
    trial, steps = run(source, steps=12, probe="lines"), Counter()
    assert trial.profile, trial.output
    for stack in trial.profile["stacks"]:
        # A sleep is a lower bound, however busy the machine is.
        if stack["component"] and stack["seconds"] >= 0.009 * stack["steps"]:
            steps[tuple(stack["component"].values())] += stack["steps"]
    assert steps.keys() >= {
        ("callback", "Uploader", "coach"),
        ("callback", "Mine", None),
        ("function", "Average.update", "coach"),
        ("module", "Gate", "coach"),
        ("transform", "Blur", "coach"),
    }
    named = {each["component"]["name"] for each in trial.profile["stacks"] if each["component"]}
    assert named >= {"backward", "SGD", "Rows", "default_collate"}
    assert not named & {"Trainer.step", "wrapper", "Linear"}


def test_a_long_native_call_counts_as_one_and_a_run_of_short_lines_does_not(run):
    source = """
        for batch in DataLoader(table(800), 8):
            learn(batch)
            time.sleep(0.03)
            for _ in range(15): pass
    """
    profile = run(source, steps=14, probe="lines").profile
    texts = [line["text"] for line in profile["lines"]]
    (sleep,) = (
        e for e in profile["stacks"] if e["lines"][-1:] == [texts.index("time.sleep(0.03)")]
    )
    assert sleep["native_s"] >= 0.029 * sleep["steps"]
    assert any(each["native_s"] == 0 < each["seconds"] for each in profile["stacks"])
