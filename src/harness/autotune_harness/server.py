"""Stops the script at the last moment that is safe, and forks each trial from there.

That moment is the first use of a loader, the model's first call, or anything that a fork would
break: CUDA, a backward pass, or a new thread or process once a loader exists. The messages are
those of `src/runner/script/control.rs`. A rank other than the first takes no orders, and joins
the first one's trial at that moment.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing.process
import os
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from typing import Any

import torch
from torch.multiprocessing import get_sharing_strategy
from torch.utils.data import DataLoader, dataloader

from . import boot, forking, overlay, ranks, redirect, sites, threads
from .channel import Channel, Message, end_group, flush_output
from .job import Job, Listener
from .loaders import Origin
from .patching import Call, precede, wrap
from .report import Reporter
from .trial import Trial

# A fork point that cannot be put off. The others are named by their loader's key.
_LAST_CHANCE = "last-chance"
_GPU_FILES = ("/dev/nvidiactl", "/dev/dxg")
_SLOW_START_S = 10.0


class Server:
    def __init__(self, control: str) -> None:
        self._control_path = control
        self._control: Channel | None = None
        self._engaged = False
        self._preloading = False
        # The loader to move on to, past earlier fork points.
        self._target: str | None = None
        # When the trial first came to each fork point.
        self._reached: dict[str, float] = {}
        self._trial: Trial | None = None

    def attach(self) -> None:
        self._job = Job(lambda last: self._reach(_LAST_CHANCE if last else "model"))
        self._job.threads.hold()
        precede(DataLoader, "__iter__", self._reach_loader)
        # Schedules are built from the length, which the batch size sets.
        precede(DataLoader, "__len__", self._reach_loader)
        for kind in (
            dataloader._SingleProcessDataLoaderIter,
            dataloader._MultiProcessingDataLoaderIter,
        ):
            wrap(kind, "__init__", self._reach_iterator)
        precede(torch.cuda, "_lazy_init", self._reach_cuda)
        if _has_gpu_files():
            precede(torch._C, "_cuda_getDeviceCount", self._reach_cuda)
        precede(threading.Thread, "start", self._reach_thread)
        precede(multiprocessing.process.BaseProcess, "start", self._reach_thread)

    def _reach_loader(self, loader: Any) -> None:
        origin = self._job.loaders.origin(loader)
        if origin is not None:
            self._reach(origin.key)

    def _reach_iterator(self, original: Call, iterator: Any, /, loader: Any) -> None:
        """fastai makes its iterators without a DataLoader."""
        if not self._engaged and self._target is None:
            self._reach(_LAST_CHANCE)
            if self._trial is not None:
                self._trial.iterators.begin(original, iterator, loader)
                return
        original(iterator, loader)
        if self._trial and self._control and get_sharing_strategy() == "file_system":
            # Their batches are files in /dev/shm, which outlive a trial that is killed.
            pids = [worker.pid for worker in getattr(iterator, "_workers", [])]
            self._control.send("workers", pids=pids)

    def _reach_cuda(self, *_: Any) -> None:
        if self._preloading:
            raise ImportError("a module that uses CUDA cannot be loaded before the fork")
        self._reach(_LAST_CHANCE)

    def _reach_thread(self, thread: Any) -> None:
        ours = getattr(thread, "name", None) == "autotune"
        # The ranks that are spawned will train, and this process only waits for them.
        harmless = ours or forking.is_harmless(thread) or ranks.spawned_index(thread) is not None
        if self._job.loaders.any_built() and not harmless:
            self._reach(_LAST_CHANCE)

    def _reach(self, point: str) -> None:
        if self._engaged:
            self._reached.setdefault(point, time.perf_counter())
        elif self._target is None or point in (self._target, _LAST_CHANCE):
            self._engaged = True
            try:
                # Every torch optimizer imports this, which takes longer than a short trial.
                self._preload(["torch._dynamo"])
                if (rank := ranks.own()) > 0:
                    self._follow(rank)
                else:
                    self._serve(point)
            except Exception:
                # The script must not catch this and go on unmeasured or unprotected.
                traceback.print_exc()
                flush_output()
                os._exit(1)

    def _follow(self, rank: int) -> None:
        reporter = Reporter(os.environ[boot.RANKS], self._job.timeline, rank)
        boot.leave_children_alone()
        self._trial = Trial(self._job, reporter, reporter.start["loader_key"], lambda *_: None)
        self._trial.begin()

    def _serve(self, point: str) -> None:
        """Returns in each trial, and in the server only if it is told to go on."""
        control = self._control = self._control or Channel(self._control_path)
        control.send("parked", pid=os.getpid(), obstacle=forking.obstacle())
        while True:
            order = control.receive()
            if order["type"] == "preload":
                self._preload(order["modules"])
                control.send("parked", pid=os.getpid(), obstacle=forking.obstacle())
            elif order["type"] == "advance":
                if point not in (order["loader_key"], _LAST_CHANCE):
                    self._target, self._engaged = order["loader_key"], False
                    return
                control.send("parked", pid=os.getpid(), obstacle=forking.obstacle())
            elif order["type"] == "release":
                control.close()
                self._job.configure({}, None, Listener())
                return
            elif order["fork"] is None or self._fork(control, order["fork"]):
                break
        boot.watch_children()
        os.register_at_fork(after_in_child=self._disconnect)
        self._modules = set(sys.modules)
        self._forked_at = self._reached[point] = time.perf_counter()
        self._trial = Trial(
            self._job,
            Reporter(order["socket"], self._job.timeline),
            order["loader_key"],
            self._started,
        )
        # The question starts CUDA, so it waits until the script has had its say, or has failed.
        precede(sys, "excepthook", lambda *_: self._check_cuda())
        self._trial.begin()

    def _disconnect(self) -> None:
        if self._control is not None:
            self._control.close()
        self._control = None

    def _fork(self, control: Channel, view: Message) -> bool:
        """True in the child. The server returns when the child has ended."""
        log = control.descriptors.pop()
        snapshot = forking.Snapshot()
        flush_output()
        threads.stop_pools()
        # A collection in the child would copy every page of the script's objects.
        gc.freeze()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            os.setpgid(0, 0)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.close(log)
            control.send("forked", pid=os.getpid())
            if "overlay" in view:
                overlay.enter(view["overlay"])
            else:
                folder = os.getcwd()
                os.environ[boot.LAYERS] = os.pathsep.join(view["layers"])
                redirect.switch(view["layers"])
                os.chdir(folder)
            snapshot.restore()
            return True
        os.close(log)
        control.send("exited", status=_wait(pid, control))
        return False

    def _preload(self, modules: list[str]) -> None:
        """A trial must draw the same random numbers whether or not it has to import these."""
        self._preloading = True
        with forking.same_random_state():
            for name in modules:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        self._preloading = False

    def _check_cuda(self) -> None:
        if self._control and _has_gpu_files() and torch._C._cuda_getDeviceCount() == 0:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            if visible != "":
                self._control.send("no_cuda", python=sys.executable, visible=visible)

    def _started(self, origin: Origin | None, began_at: float) -> None:
        """Tells `autotune` how later trials could start sooner."""
        assert self._control is not None and self._trial is not None
        boot.leave_children_alone()
        self._check_cuda()
        points = [_LAST_CHANCE, origin.key] if origin else []
        latest = min((self._reached[p] for p in points if p in self._reached), default=0.0)
        late = [
            name
            for name, module in list(sys.modules.items())
            if name not in self._modules and _is_installed(module)
        ]
        self._control.send(
            "started",
            began_at=began_at,
            avoidable_s=max(0.0, latest - self._forked_at),
            modules=late,
        )
        setup_s = time.perf_counter() - (time.time() - began_at) - max(latest, self._forked_at)
        if setup_s > _SLOW_START_S:
            self._trial.finding(
                "slow-start",
                f"Every trial repeats {setup_s:.0f} s of set-up, because it comes after the script "
                "first uses the GPU, a thread or the training loader. Do that work earlier, or "
                "cache it in a file.",
            )


def _wait(pid: int, control: Channel) -> int:
    """The child's wait status. The control socket is silent meanwhile, unless it closes."""
    watched = [control.fileno()]
    with contextlib.suppress(AttributeError, OSError):
        watched.append(os.pidfd_open(pid))
    while True:
        readable = select.select(watched, [], [], 1.0 if len(watched) > 1 else 0.005)[0]
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended or control.fileno() in readable:
            break
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    if not ended:
        end_group()
    for descriptor in watched[1:]:
        os.close(descriptor)
    return status


def _is_installed(module: Any) -> bool:
    file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
    return isinstance(file, str) and sites.is_library(file)


def _has_gpu_files() -> bool:
    return torch.version.cuda is not None and any(os.path.exists(path) for path in _GPU_FILES)
