"""The first trial reads the job's length from its loops, and gives none where it is unsure."""

import textwrap

import pytest

SETUP = """
import argparse, sys
from tqdm import tqdm, trange
loader, rows = DataLoader(table(), 8), table()[:8]
args = argparse.Namespace(epochs=5, max_steps=20, limit=None, dry_run=False)
"""
EPOCH = "for batch in loader: learn(batch)"

KNOWN = {
    "a function": "train(loader, 5)",
    "a variable or a setting": f"""
        import os
        for epoch in range(int(os.environ.get("NO_SUCH", 2)) * {{"runs": 2}}.get("runs")):
            {EPOCH}""",
    "a resumed job": f"for epoch in range(3, args.epochs + 1):\n  {EPOCH}",
    "epochs that are passed over": f"for epoch in range(9):\n  if epoch < 6: continue\n  {EPOCH}",
    "progress bars": """
        for epoch in trange(4):
            bar = tqdm(enumerate(loader), total=len(loader))
            for i, batch in bar: learn(batch)""",
    "a progress bar with no length": """
        class Bar:
            def __init__(self, items, total): self.items, self.total = items, total
            def __iter__(self): return self.items
        for epoch in range(4):
            bar = Bar(enumerate(loader), len(loader))
            for i, batch in bar: learn(batch)""",
    "a generator that logs": """
        def logged(items, every):
            for item in items: yield item
        for epoch in tqdm(range(4)):
            for i, batch in enumerate(logged(loader, 10)): learn(batch)""",
    "epochs of one batch": "train(DataLoader(table(), 64), 30)",
    "as many epochs as batches": "train(loader, 8)",
    "a slice": "for _ in range(4):\n  for batch in itertools.islice(loader, 5): learn(batch)",
    "no loader": "for epoch in range(4):\n  for start in range(0, 60, 8): learn(rows)",
    "a range of steps": """
        batches = (batch for _ in itertools.count() for batch in loader)
        for step in range(15):
            for _ in range(2): model(next(batches)[0]).sum().backward()
            optimizer.step()""",
    "accumulation with no loader": """
        for i in range(80):
            model(rows[0]).sum().backward()
            if (i + 1) % 4 == 0: optimizer.step()""",
    "several updates for each batch": """
        for epoch in range(3):
            for batch in loader:
                for _ in range(8): learn(batch)""",
    "a while test": "step = 7\nwhile step < 30:\n  learn(rows)\n  step += 1",
    "a count down": "left = 25\nwhile left != 0:\n  left -= 1\n  learn(rows)",
    "a guard": """
        step = 0
        while True:
            if step == 0 and args.dry_run: break
            learn(rows)
            step += 1
            if step > args.max_steps: break""",
    "a while test for epochs": f"epoch = 1\nwhile args.epochs >= epoch:\n  {EPOCH}\n  epoch += 1",
    "a flag for the last epoch": """
        epoch, args.stop = 1, False
        while True:
            for batch in loader: learn(batch)
            last = epoch + 1 >= args.epochs
            args.stop |= time.process_time is None or last
            if args.limit:
                args.epochs = int(args.limit / time.time())
                args.stop |= time.time() > args.limit
            if args.stop: break
            epoch += 1""",
    "a break in each epoch": """
        def one_epoch():
            for i, batch in enumerate(loader):
                if i >= 5: break
                learn(batch)
        for epoch in range(4):
            one_epoch()""",
    "a count in each epoch": """
        for epoch in range(4):
            seen = 0
            for batch in loader:
                learn(batch)
                seen += 8
                if seen >= 36: break""",
    **{
        f"{epochs} epochs or 20 steps": f"""
        step, done = 0, False
        for epoch in range({epochs}):
            for batch in loader:
                learn(batch)
                step += 1
                if args.max_steps and step >= args.max_steps:
                    done = True
                    break
            if done: break"""
        for epochs in (2, 100)
    },
    "a counter that another function moves": """
        def step(batch):
            learn(batch)
            args.step += 1
        def fit():
            while True:
                for batch in loader:
                    step(batch)
                    if args.step == 21: return
        args.step = 0
        fit()""",
    "whole epochs up to a step": """
        step = 0
        while step < 20:
            for batch in loader:
                learn(batch)
                step += 1""",
    "a retry and another branch": """
        if args.epochs:
            try:
                train(loader, 3)
            except MemoryError:
                train(loader, 3)
        else:
            train(loader, 1)""",
    "early stopping that does not come": """
        bad = 0
        for epoch in range(4):
            for batch in loader: learn(batch)
            bad += 1
            if model(rows[0]).isfinite().all(): bad = 0
            if bad > 2: break""",
}

UNKNOWN = {
    "no end": "while True: learn(rows)",
    "a limit that stands for none": "for step in range(sys.maxsize): learn(rows)",
    "a time limit": """
        began = time.time()
        for step in range(10**6):
            learn(rows)
            taken = time.time() - began
            if taken > 600: break""",
    "folds": """
        for fold in range(3):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            train(loader, 5)""",
    "a later stage": "train(loader, 5)\ntrain(loader, 9)",
    "phases": """
        for epoch in range(5):
            for phase in ("train", "test"):
                for batch in loader:
                    if phase == "train": learn(batch)""",
    "every other epoch": f"for epoch in range(8):\n  if epoch % 2:\n    {EPOCH}",
    "growing epochs": "for epoch in range(8):\n  for _ in range(4 + epoch): learn(rows)",
    "a comprehension": "[train(loader, 2) for _ in range(5)]",
    "an endless generator": """
        def forever(items):
            while True: yield from items
        for batch in forever(loader): learn(batch)""",
    "a computed step": """
        for epoch in range(100):
            for i, batch in enumerate(loader):
                learn(batch)
                step = epoch * len(loader) + i
                if step >= 30: sys.exit()""",
    "seeds in another function": """
        def fit():
            global optimizer
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            train(loader, 5)
        for seed in range(3):
            fit()""",
    "a limit that leaves the epochs running": """
        step = 0
        for epoch in range(100):
            for batch in loader:
                learn(batch)
                step += 1
                if step >= 20: break""",
}


@pytest.mark.parametrize("source", KNOWN.values(), ids=KNOWN)
def test_the_length_is_that_of_the_whole_run(run, source):
    trial = run(SETUP + textwrap.dedent(source), steps=None, inspect={})
    # With no loader, the first update only starts the clock.
    assert trial.inspection["job_steps"] == len(trial.steps) + (trial.ready["loader"] is None)


@pytest.mark.parametrize("source", UNKNOWN.values(), ids=UNKNOWN)
def test_a_length_that_cannot_be_foreseen_is_left_unknown(run, source):
    trial = run(SETUP + textwrap.dedent(source), steps=6, inspect={})
    assert trial.inspection["job_steps"] is None


def test_a_limit_for_one_epoch_does_not_shorten_the_others(run):
    source = """
        for epoch in range(4):
            for i, batch in enumerate(loader):
                if epoch == 0 and i >= 6: break
                learn(batch)"""
    trial = run(SETUP + textwrap.dedent(source), steps=None, inspect={})
    assert (len(trial.steps), trial.inspection["job_steps"]) == (30, 32)


def test_reading_the_length_loads_no_sample_and_uses_up_no_iterator(run):
    source = """
        class Labels:
            def __getitem__(self, index): say("loaded")
        labels, sizes = Labels(), iter(range(3))
        for step in range(20):
            learn(rows)
            if args.dry_run and (labels[step] == 0 or max(sizes) > 5): pass
        say(len(list(sizes)))"""
    trial = run(SETUP + textwrap.dedent(source), steps=None, inspect={})
    assert (trial.said, trial.inspection["job_steps"]) == ([3], 20)
