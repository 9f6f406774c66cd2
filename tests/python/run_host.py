"""Runs the cases of `test_run.py` from standard input, each in a fork that has imported torch."""

import json
import multiprocessing
import os
import sys
import traceback
import warnings
from pathlib import Path

import does
import torch._dynamo
import torch._inductor.compile_fx
from driver import NOTHING_FOUND


def run(action, folder, config):
    """With a `config`, as under `autotune run`."""
    if config is not None:
        sys.path.insert(0, sys.argv[1])
        from autotune_harness.base import callsites
        from autotune_harness.modes.real_run import RealRun

        # The loader's key is that of its call stack, which a trial would have found.
        callsites.fingerprint = lambda: "stack"
        settings = {"config": config, "loader_key": "stack-1", "socket": f"{folder}/none"}
        RealRun(json.dumps(settings | NOTHING_FOUND)).attach()
    does.main(action, folder)


def load(folder):
    loaded = [does.LOADERS[path.name](str(path)) for path in Path(folder).iterdir()]
    assert "autotune_harness" not in sys.modules
    print("said", json.dumps([number for each in loaded for number in each]))


warnings.simplefilter("ignore")
torch.set_num_threads(1)
multiprocessing.set_start_method("fork")
for line in sys.stdin:
    if os.fork() == 0:
        os.dup2(1, 2)
        function, *arguments = json.loads(line)
        try:
            {"run": run, "load": load}[function](*arguments)
        except Exception:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    print("\nended", flush=True)
