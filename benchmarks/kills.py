"""Kills sweeps of a script at random moments, and checks that nothing is lost or left running.

Several lanes each start a sweep, kill it, and start it again to resume. Importing torch for every
start would take most of the time, so most starts use a Python that has imported it already: the
command is a small client, whose lane forks the script into the client's process group. The harness,
its fork server, the trials and their loader workers are the real ones. Every 20th start is a plain
`python`, under the default file protection.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import gc
import importlib
import json
import multiprocessing
import os
import random
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

LANES = 8
PLAIN_EVERY = 20
# A kill comes once this many trials have been shown, and up to `LATEST_KILL_S` later. Counting from
# the start alone would put nearly all kills into the start-up on a busy machine.
TRIALS_BEFORE_KILL = [0, 1, 1, 1, 2]
LATEST_KILL_S = 2.5
LEFTOVER_AFTER_S = 5.0
PR_SET_CHILD_SUBREAPER = 36
KILLS = {"SIGKILL": 7, "SIGINT": 1, "SIGTERM to the trial first": 2}

SCRIPT = """
import time, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
loader = torch.utils.data.DataLoader(torch.ones(100_000, 4))
for batch in loader:
    time.sleep(0.03)
    model(batch).sum().backward()
    optimizer.step()
"""
CLIENT = """
import json, os, socket
lane = socket.socket(socket.AF_UNIX)
lane.connect("../lane.socket")
socket.send_fds(lane, [json.dumps([os.getpgrp(), dict(os.environ)]).encode()], [1])
lane.recv(1)
raise SystemExit(1)
"""


def become_script(client: socket.socket) -> NoReturn:
    """Does in a fork of the lane what `python train.py` would do in the client's place."""
    try:
        message, (output,), _, _ = socket.recv_fds(client, 1 << 20, 1)
        group, variables = json.loads(message)
        os.setpgid(0, group)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ.update(variables)
        tempfile.tempdir = None  # Python chose this folder before TMPDIR changed.
        os.chdir(variables["PWD"])
        harness = variables["PYTHONPATH"].split(os.pathsep)[0]
        sys.path.insert(0, harness)
        sys.argv = ["train.py"]
        runpy.run_path(f"{harness}/sitecustomize.py", run_name="sitecustomize")
        runpy.run_path("train.py", run_name="__main__")
    except (OSError, ValueError):
        pass  # The client was killed before the script could join it.
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return children + [later for child in children for later in descendants(child)]


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def count_leftovers() -> int:
    """The lane adopts every orphan of its sweeps, so none can be left without being its child."""
    deadline = time.monotonic() + LEFTOVER_AFTER_S
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.02)
        except ChildProcessError:
            return 0
    left = descendants(os.getpid())
    signal_all(left, signal.SIGKILL)
    return len(left)


def stored_trials(project: Path) -> list[dict[str, Any]]:
    journal = project / "out/journal.jsonl"
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [event for event in map(json.loads, lines) if event["type"] == "trial"]


def shown_trials(printed: Path) -> list[int]:
    lines = re.findall(r"^ *(\d+) \w[\w ]{10} (?:ok|pruned) ", printed.read_text(), re.MULTILINE)
    return [int(number) for number in lines]


def serve_until(
    done: Callable[[], bool], sweep: subprocess.Popen[bytes], listener: socket.socket
) -> None:
    while not done() and sweep.poll() is None:
        with contextlib.suppress(TimeoutError), listener.accept()[0] as client:
            if os.fork() == 0:
                listener.close()
                become_script(client)


def run_and_kill(binary: Path, project: Path, trials: int, delay_s: float, kill: str) -> bool:
    """Whether the sweep was still running when its time came."""
    command = [sys.executable, "train.py"]
    variables = {"PATH": os.defpath, "TMPDIR": str(project.with_name("tmp"))}
    if project.name == "preloaded":
        command = [sys.executable, "-S", "-c", CLIENT.replace("\n", ";").strip(";")]
        variables["AUTOTUNE_PROTECTION"] = "redirect"
    options = "--strategy grid --out out --knob num_workers=0,1 --knob batch_size=1,2,3,4,5"
    address, printed = project.with_name("lane.socket"), project.with_name("printed")
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, printed.open("w") as output:
        listener.bind(str(address))
        listener.listen()
        listener.settimeout(0.05)
        words = [str(binary), "tune", *options.split(), "--", *command]
        sweep = subprocess.Popen(words, cwd=project, env=variables, stdout=output, stderr=output)
        serve_until(lambda: len(shown_trials(printed)) >= trials, sweep, listener)
        deadline = time.monotonic() + delay_s
        serve_until(lambda: time.monotonic() > deadline, sweep, listener)
        running = sweep.poll() is None
        if running and kill == "SIGTERM to the trial first":
            others = [pid for pid in descendants(os.getpid()) if pid != sweep.pid]
            signal_all(others, signal.SIGTERM)
            time.sleep(0.1)
        sweep.send_signal(signal.Signals[kill.split()[0]])
        if sweep.wait() not in (0, 130, -signal.Signals[kill.split()[0]]):
            raise RuntimeError(f"after {kill}, the sweep ended with:\n{printed.read_text()}")
    return running and sweep.returncode != 0


def lane(binary: Path, folder: Path, numbers: range, seed: int) -> Counter[str]:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    chance, counts = random.Random(f"{seed} {numbers.start}"), Counter[str]()
    (folder / "tmp").mkdir(parents=True)
    for name in ("preloaded", "plain"):
        (folder / name).mkdir()
        (folder / name / "train.py").write_text(SCRIPT)
    for number in numbers:
        project = folder / ("plain" if number % PLAIN_EVERY == PLAIN_EVERY - 1 else "preloaded")
        killed = False
        while not killed:
            before = stored_trials(project)
            (kill,) = chance.choices(list(KILLS), list(KILLS.values()))
            trials, delay_s = chance.choice(TRIALS_BEFORE_KILL), chance.uniform(0, LATEST_KILL_S)
            killed = run_and_kill(binary, project, trials, delay_s, kill)
            counts["processes left"] += count_leftovers()
            after = stored_trials(project)
            added = after[len(before) :]
            shown = shown_trials(folder / "printed")
            counts["trials shown"] += len(shown)
            counts["trials lost"] += sum(trial >= len(after) for trial in shown)
            counts["trials lost"] += sum(trial not in after for trial in before)
            for outcome in (trial["outcome"] for trial in added if not trial["outcome"]["rate"]):
                counts["trials stored as failed"] += 1
                print(f"after {kill}: {outcome['message']}", file=sys.stderr)
            counts[f"kills by {kill}" if killed else "sweeps finished"] += 1
            if not killed:
                shutil.rmtree(project / "out")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if "PATH" in os.environ:
        # A fork shows its parent's first environment in /proc. With a PATH in it and no harness,
        # `autotune` would conclude that the script cannot be attached to.
        os.execve(sys.executable, [sys.executable, *sys.argv], {"OMP_NUM_THREADS": "1"})
    # A shell makes its background jobs ignore SIGINT, which the sweeps would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    began = time.monotonic()
    importlib.import_module("torch._dynamo")
    # A collection in a fork would copy every page of torch's objects.
    gc.freeze()
    share = -(-arguments.kills // LANES)
    numbers = range(arguments.kills)
    with tempfile.TemporaryDirectory() as scratch:
        binary, fork = arguments.binary.resolve(), multiprocessing.get_context("fork")
        results = fork.SimpleQueue()

        def report(first: int) -> None:
            try:
                folder = Path(scratch, str(first))
                results.put(lane(binary, folder, numbers[first : first + share], arguments.seed))
            except Exception:
                traceback.print_exc()
                results.put(Counter({"lanes that broke": 1}))

        lanes = [fork.Process(target=report, args=[first]) for first in numbers[::share]]
        for process in lanes:
            process.start()
        counts = Counter[str]()
        for _ in lanes:
            counts.update(results.get())
    gc.unfreeze()
    faults = ["trials lost", "trials stored as failed", "processes left", "lanes that broke"]
    for name in sorted({*counts, *faults[:-1]}):
        print(f"{name}: {counts[name]}")
    print(f"took {time.monotonic() - began:.0f} s")
    return int(any(counts[name] for name in faults) or counts["trials shown"] < arguments.kills / 2)


if __name__ == "__main__":
    sys.exit(main())
