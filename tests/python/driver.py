"""Plays the part of `autotune`, so that many small scripts run as forks of one launch.

Each message, either way, must have the fields of its example in `tests/fixtures/protocol/`,
against which `autotune`'s own side is tested too.
"""

import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

HARNESS = Path(__file__).parents[2] / "src" / "harness"
WITH_CARD = Path(__file__).parents[1] / "simulated-card" / "with-card"
# The simulated card's convolutions ignore `channels_last`, which a traced backward pass relies on.
TRACE_FORWARD_ONLY = {"TORCH_COMPILE_OVERRIDE_BACKENDS": ">=0:eager"}
PROTOCOL = Path(__file__).parents[1] / "fixtures" / "protocol"
# Tables whose keys depend on the script, or on the kind of thing that they describe.
FREE_FORM = {"config", "effective", "inert", "sites", "cadence", "fork", "layout", "loader_stacks"}
FREE_FORM |= {"recipe", "validation", "check_rounding", "ended_fixes"}
LOADER_KNOBS = {"num_workers", "prefetch_factor", "persistent_workers", "pin_memory", "batch_size"}
LOADER_KNOBS |= {"cache", "batched_fetch", "resize_first"}
PATIENCE_S = 300
SHORTCUTS = ["cut-validation", "short-epochs", "skip-model"]
SCRIPT_OPTIONS = {"check_data": False, "cache": None, "batch_size": None, "shortcuts": SHORTCUTS}
SCRIPT_OPTIONS |= {"loader_key": None, "extent": "script", "schedule_is_known": False}
SCRIPT_OPTIONS |= {"cache_hits": None, "proof": None, "check_rounding": {}, "float32_layers": []}
SCRIPT_OPTIONS |= {"image_sizes": [], "own_image_size": None, "quality": None}
SPAN = {"warm_up": 4, "lap": 2, "laps": 2, "batches": 12}
PROOF = {"training": SPAN, "others": SPAN, "timed_steps": 0, "short_epoch": 2, "whole_steps": 0}
PROOF |= {"uncut_steps": 0}
PROOF |= {"checked_passes": 64, "repeats_samples": False, "hurry_s": 1e6, "least_steps": 0}
PROOF |= {"validation": {}, "first_laps": SPAN["laps"], "checks_per_doubling": 4}
INSPECT = {"reads": False, "waits_for_data": False}
KEPT_EVENTS = ("ready", "failed", "inspection", "gpu_memory", "data_check", "finished", "profile")
KEPT_EVENTS += ("side", "rounding")
ENDS_OF_A_BLOCK = ("failed", "finished", "loop_ended")
# What a real run's settings hold when a sweep has found nothing to add to them.
SAME_WORKERS = {"starts": False, "persists": False, "data_may_change": False}
NOTHING_FOUND = {"workers": SAME_WORKERS, "validation_config": {}, "validation_keys": []}
NOTHING_FOUND |= {"data_is_checked": True, "float32_layers": [], "own_image_size": None}

# Most scripts here have no `__main__` guard, which workers need from Python 3.14 on.
HOST = """
import multiprocessing, runpy, torch
multiprocessing.set_start_method("fork")
{imports}
len(torch.utils.data.DataLoader([0]))
runpy.run_path(open("next").read(), run_name="__main__")
"""

PRELUDE = """
import itertools, json, os, time, torch
from torch import nn
from torch.utils.data import *

def table(count=64):
    features = torch.randn(count, 4, generator=torch.Generator().manual_seed(0))
    return TensorDataset(features, features.sum(1, keepdim=True))

def say(value):
    print("said", json.dumps(value))

def learn(batch):
    loss = nn.functional.mse_loss(model(batch[0]), batch[1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

def train(loader, epochs=10**6):
    for _ in range(epochs):
        for batch in loader:
            learn(batch)
"""

MODEL = """
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
"""


@dataclass
class Trial:
    ready: dict = None
    steps: list = field(default_factory=list)
    losses: list = field(default_factory=list)
    findings: list = field(default_factory=list)
    phases: list = field(default_factory=list)
    learning: list = field(default_factory=list)
    failed: dict = None
    inspection: dict = None
    gpu_memory: dict = None
    data_check: dict = None
    finished: dict = None
    profile: dict = None
    side: dict = None
    rounding: dict = None
    output: str = ""

    @property
    def effective(self):
        assert self.ready, self.output
        return self.ready["effective"]

    @property
    def said(self):
        lines = self.output.split("\n")[:-1]
        return [json.loads(line[5:]) for line in lines if line.startswith("said ")]

    def each(self, name):
        assert self.steps, self.output
        return [step[name] for step in self.steps]


def examples(name):
    return [json.loads(line) for line in (PROTOCOL / f"{name}.jsonl").read_text().splitlines()]


@functools.cache
def example_of(tag):
    files = ("trial-commands", "trial-events", "control-orders", "control-reports")
    return next(each for name in files for each in examples(name) if each["type"] == tag)


def checked(message):
    assert_alike(message, example_of(message["type"]))
    return message


def assert_alike(value, example):
    if isinstance(example, dict) and value is not None:
        assert value.keys() == example.keys(), value
        for name in example.keys() - FREE_FORM:
            assert_alike(value[name], example[name])
    elif isinstance(example, list):
        for item in value:
            assert_alike(item, example[0])
    else:
        allowed = (int, float) if type(example) is float else (type(example),)
        assert value is None or type(value) in allowed, (value, example)


def listen(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(PATIENCE_S)
    listener.bind(path)
    listener.listen()
    return listener


def accept(listener):
    connection = listener.accept()[0]
    connection.settimeout(PATIENCE_S)
    return connection, (checked(json.loads(line)) for line in connection.makefile())


def send(connection, **message):
    connection.sendall(json.dumps(checked(message)).encode() + b"\n")


class Server:
    def __init__(self, folder, cards=0):
        self.folder, self.numbers, self.keys = folder, itertools.count(), {}
        self.sockets = tempfile.TemporaryDirectory()
        self.trials = listen(f"{self.sockets.name}/trials")
        self.cards, self.modules = cards, []
        self._launch()

    def _launch(self):
        folder, cards = self.folder, self.cards
        imports = "".join(f"import {module}\n" for module in self.modules)
        (folder / "host.py").write_text(HOST.format(imports=imports))
        environment = {
            "PYTHONPATH": str(HARNESS),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": "1",
            "AUTOTUNE_CONTROL": f"{self.sockets.name}/control",
            "AUTOTUNE_SEED": "0",
            # The scripts write nothing, so nothing is redirected.
            "AUTOTUNE_DIRECT": "",
            "PYTHON": sys.executable,
            "SIMULATED_CARD_COUNT": str(cards),
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        }
        with listen(environment["AUTOTUNE_CONTROL"]) as control:
            self.process = subprocess.Popen(
                [*[WITH_CARD][:cards], sys.executable, "host.py"],
                cwd=folder,
                env={**os.environ, **environment},
                start_new_session=True,
            )
            self.control, self.reports = accept(control)
        os.unlink(environment["AUTOTUNE_CONTROL"])
        assert next(self.reports)["obstacle"] is None

    def _kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.control.close()

    def stop(self):
        self._kill()
        self.sockets.cleanup()

    def preload(self, *modules):
        """Starts again with these modules imported, which saves each later script the time."""
        if not set(modules) <= set(self.modules):
            self.modules = list(modules)
            self._kill()
            self._launch()

    def run(
        self,
        source,
        steps=20,
        probe=None,
        shuffle_seed=0,
        model=MODEL,
        inspect=None,
        options=None,
        prelude=PRELUDE,
        **config,
    ):
        """Runs `source` until it has made `steps` steps, or with `None` to its end. `inspect` holds
        the fields of a command to inspect, which is then sent and waited for. `options` replace
        those of `SCRIPT_OPTIONS`."""
        text = prelude + textwrap.dedent(model) + textwrap.dedent(source)
        if text not in self.keys and (LOADER_KNOBS & set(config) or probe == "validation"):
            self.run(source, steps=1, model=model)
        options = {"loader_key": self.keys.get(text), **(options or {})}
        with self._fork(text) as process:
            trial = process.follow(steps, probe, shuffle_seed, inspect, options, config)
        trial.output = process.log.read_text()
        if trial.ready and probe != "validation":
            self.keys[text] = trial.ready["loader_key"]
        return trial

    def side(self, source, plan=(), **options):
        """What one side of the proof reports. `plan` replaces fields of `PROOF`."""
        trial = self.run(source, None, options={"proof": PROOF | dict(plan)}, **options)
        assert trial.side, trial.output
        return trial.side

    @contextlib.contextmanager
    def blocks(self, source, model=MODEL):
        """Brings `source` to its first update, and gives the process that then runs blocks."""
        with self._fork(PRELUDE + textwrap.dedent(model) + textwrap.dedent(source)) as process:
            first = process.follow(None, None, 0, None, {"extent": "first-update"}, {})
            process.refusal = first.failed
            if first.failed is None:
                process.stop()
            yield process

    @contextlib.contextmanager
    def _fork(self, text):
        log = self.folder / f"case{next(self.numbers)}"
        log.with_suffix(".py").write_text(text)
        (self.folder / "next").write_text(f"{log}.py")
        with open(log, "w") as file:
            socket.send_fds(self.control, [b" "], [file.fileno()])
        send(self.control, type="trial", fork={"layers": []}, socket=self.trials.getsockname())
        process = Process(next(self.reports)["pid"], *accept(self.trials), log)
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.connection.close()
            next(report for report in self.reports if report["type"] == "exited")


@dataclass
class Process:
    pid: int
    connection: socket.socket
    events: object
    log: Path
    refusal: dict = None
    loader_key: str = None

    def block(self, steps=20, probe=None, options=None, shuffle_seed=0, **config):
        """As `Server.run`. The first block must set no knob of the loader."""
        options = {"extent": "block", "loader_key": self.loader_key, **(options or {})}
        with open(self.log, "w") as file:
            socket.send_fds(self.connection, [b" "], [file.fileno()])
        trial = self.follow(steps, probe, shuffle_seed, None, options, config)
        self.stop()
        trial.output = self.log.read_text()
        self.loader_key = self.loader_key or (trial.ready and trial.ready["loader_key"])
        return trial

    def stop(self):
        send(self.connection, type="stop")
        send(self.connection, **{**self._next("stopping"), "type": "stop_at"})
        self._next("stopped")

    def follow(self, steps, probe, shuffle_seed, inspect, options, config):
        start = {"config": config, "probe": probe, "seed": 0, "shuffle_seed": shuffle_seed}
        start |= {**SCRIPT_OPTIONS, "inspect": inspect is not None, "native": None, **options}
        send(self.connection, type="start", **start)
        trial, in_block = Trial(), start["extent"] == "block"
        for event in self.events:
            if event["type"] in KEPT_EVENTS:
                setattr(trial, event["type"], event)
            assert trial.ready or event["type"] != "steps"
            trial.steps += event["steps"] if event["type"] == "steps" else []
            trial.losses += event.get("values", [])
            trial.findings += [event["code"]] if event["type"] == "finding" else []
            trial.phases += [event] if event["type"] == "phases" else []
            trial.learning += [event] if event["type"] == "learning" else []
            if event["type"] == "loop_found" or (in_block and event["type"] in ENDS_OF_A_BLOCK):
                break
            if steps is not None and len(trial.steps) >= steps:
                del trial.steps[steps:]
                if inspect is not None:
                    send(self.connection, type="inspect", **{**INSPECT, **inspect})
                    answers = (each for each in self.events if each["type"] == "inspection")
                    trial.inspection = next(answers, None)
                if start["check_data"]:
                    self._finish_data_check(trial)
                break
        return trial

    def _finish_data_check(self, trial):
        with contextlib.suppress(ConnectionError):
            send(self.connection, type="check_data", from_step=0)
        with contextlib.suppress(ConnectionError):
            for event in self.events:
                if event["type"] == "data_check":
                    trial.data_check = event
                    if event["done"]:
                        break

    def _next(self, kind):
        found = next((event for event in self.events if event["type"] == kind), None)
        assert found, self.log.read_text()
        return found
