"""Stops the script while it can still be forked, and forks a process for each cold start.

That fork point is the first use of a loader, the model's first call, or anything that a fork would
break: CUDA, a backward pass, or a new thread or process once a loader exists. The messages are
those of `protocol/control.py`. A rank other than the first takes no orders, and joins the first
one's trial at that point.
"""

import contextlib
import functools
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
from torch.utils.data import DataLoader

from ..base import env, log
from ..base.imports import after_import
from ..base.monkey_patches import Call, MonkeyPatches
from ..files import overlay, redirect
from ..frameworks import known
from ..frameworks.framework import OwnLoader
from ..loop import iterators
from ..loop.hooks import LoopHooks
from ..protocol import control as messages
from ..protocol.channel import Channel, end_group, flush_output
from ..protocol.trial import FIRST_UPDATE, Finding
from ..pytorch import cuda, openmp, ranks
from ..reporting.connection import Connection
from ..reporting.reporter import Reporter
from ..standalone.generators import SavedGenerators
from . import blocks, forking, trial
from .publishing import PublishingGuard

_SLOW_START_S = 10.0


class Server:
    def __init__(self, control: str) -> None:
        self._control_path = control
        self._control: Channel | None = None
        self._is_at_or_past_fork_point = self._has_collected = False
        # The reporter and the iterators are set once this process is a trial.
        self._reporter: Reporter | None = None
        self._iterators: iterators.Iterators | None = None
        self._patches = MonkeyPatches("fork server")
        self._thread_hold = MonkeyPatches("fork server")

    def attach(self) -> None:
        patches = self._patches
        self._loop = LoopHooks(self._reach, MonkeyPatches("loop"))
        PublishingGuard(self._loop, patches)
        openmp.hold_at_one_thread(self._thread_hold)
        patches.call_before(DataLoader, "__iter__", self._reach_loader)
        patches.wrap(DataLoader, "_get_iterator", self._reach_choice_of_iterator)
        # Schedules are built from the length, which the batch size sets.
        patches.call_before(DataLoader, "__len__", self._reach_loader)
        for own in known.OWN_LOADERS:
            after_import(own.module, functools.partial(self._watch_framework_loader, own))
        for kind in iterators.KINDS:
            patches.wrap(kind, "__init__", self._reach_iterator)
        patches.call_before(torch.cuda, "_lazy_init", self._reach)
        if cuda.has_driver():
            patches.call_before(torch._C, "_cuda_getDeviceCount", self._reach)
        patches.call_before(threading.Thread, "start", self._reach_thread)
        patches.call_before(multiprocessing.process.BaseProcess, "start", self._reach_thread)

    def _reach_loader(self, loader: Any) -> None:
        if self._loop.loaders.origin(loader) is not None:
            self._reach()

    def _reach_choice_of_iterator(self, original: Call, loader: Any, /) -> Any:
        """A subclass may call `_get_iterator` without `DataLoader.__iter__`. That method picks the
        iterator's class by `num_workers`, so the trial's settings must be applied first. They may
        replace the method itself, which is why it is then looked up again."""
        was_reached = self._is_at_or_past_fork_point
        self._reach_loader(loader)
        is_new = was_reached != self._is_at_or_past_fork_point
        return DataLoader._get_iterator(loader) if is_new else original(loader)

    def _watch_framework_loader(self, own: OwnLoader, module: Any) -> None:
        def reach(outer: Any) -> None:
            self._reach_loader(getattr(outer, own.stand_in))

        self._patches.call_before(module.DataLoader, "__iter__", reach)

    def _reach_iterator(self, original: Call, iterator: Any, /, loader: Any) -> None:
        """A library may make its iterators without a DataLoader."""
        if not self._is_at_or_past_fork_point:
            self._reach()
            if self._iterators is not None:
                self._iterators.begin(original, iterator, loader)
                return
        original(iterator, loader)
        if self._iterators and self._control and get_sharing_strategy() == "file_system":
            # The workers' batches are files in /dev/shm, which outlive a trial that is killed.
            pids = [worker.pid for worker in getattr(iterator, "_workers", [])]
            self._control.send(messages.Workers(pids))

    def _reach_thread(self, thread: Any) -> None:
        ours = getattr(thread, "name", None) == "autotune"
        # The ranks that are spawned will train, and this process only waits for them.
        harmless = ours or forking.is_harmless(thread) or ranks.spawned_index(thread) is not None
        if self._loop.loaders.any_built() and not harmless:
            self._reach()

    def _reach(self, *_: Any) -> None:
        if self._is_at_or_past_fork_point:
            return
        self._is_at_or_past_fork_point = True
        try:
            # Every torch optimizer imports this, which takes longer than a short trial.
            with SavedGenerators(), contextlib.suppress(Exception):
                importlib.import_module("torch._dynamo")
            if (rank := ranks.own()) > 0:
                self._follow(rank)
            else:
                self._serve()
        except Exception:
            # The script must not catch this and go on unmeasured or unprotected.
            traceback.print_exc()
            flush_output()
            os._exit(1)

    def _follow(self, rank: int) -> None:
        socket = os.environ[env.RANKS]
        env.leave_children_alone()
        self._begin_trial(socket, rank, lambda *_: None)

    def _serve(self) -> None:
        """Returns in each trial, and in the server only if it is told to go on."""
        control = self._control = Channel(self._control_path)
        control.send(messages.Parked(os.getpid(), forking.obstacle()))
        while True:
            order = control.receive(messages.Release, messages.RunTrial)
            if isinstance(order, messages.Release):
                control.close()
                self._thread_hold.undo()
                self._loop.activate()
                return
            if order.fork is None or self._fork(control, order.fork):
                break
        env.watch_children()
        self._patches.after_fork(self._disconnect)
        self._forked_at = time.time()
        # Counting GPUs initialises CUDA, so it is done only after the first step or a crash. This
        # hook must lie under the trial's, which ends the process.
        self._patches.call_before(sys, "excepthook", lambda *_: self._check_cuda())
        self._begin_trial(order.socket, 0, self._started)

    def _begin_trial(self, socket: str, rank: int, on_start: trial.OnStart) -> None:
        def started(began_at: float) -> None:
            on_start(began_at)
            # The variable only protects the fork, and makes each update look for NVML's library.
            os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)

        self._thread_hold.undo()
        loop, connection = self._loop, Connection(socket, rank, self._patches)
        self._reporter = reporter = Reporter(connection, loop.timeline)
        loop.activate()
        begin = blocks.begin if reporter.start.extent == FIRST_UPDATE else trial.begin
        self._iterators = begin(loop, reporter, started, MonkeyPatches("trial"))

    def _disconnect(self) -> None:
        if self._control is not None:
            self._control.close()
        self._control = None

    def _fork(self, control: Channel, view: dict[str, Any]) -> bool:
        """True in the child. The server returns when the child has ended."""
        output = control.descriptors.pop()
        snapshot = forking.Snapshot()
        flush_output()
        openmp.stop_pools()
        if gc.isenabled() and not self._has_collected:
            # A full collection may be nearly due, and each trial would then pay for it.
            gc.collect()
            self._has_collected = True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            os.setpgid(0, 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            control.send(messages.Forked(os.getpid()))
            if "overlay" in view:
                _enter_overlay(view["overlay"])
            else:
                folder = os.getcwd()
                os.environ[env.LAYERS] = os.pathsep.join(view["layers"])
                redirect.switch(view["layers"])
                os.chdir(folder)
            snapshot.restore()
            return True
        os.close(output)
        control.send(messages.Exited(_wait(pid, control)))
        return False

    def _check_cuda(self) -> None:
        if self._control and cuda.has_driver() and torch._C._cuda_getDeviceCount() == 0:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            if visible != "":
                self._control.send(messages.NoCuda(sys.executable, visible))

    def _started(self, began_at: float) -> None:
        """Tells `autotune` when set-up ended."""
        assert self._control is not None and self._reporter is not None
        env.leave_children_alone()
        self._check_cuda()
        self._control.send(messages.Started(began_at))
        setup_s = began_at - self._forked_at
        if setup_s > _SLOW_START_S:
            advice = (
                f"Every trial repeats {setup_s:.0f} s of set-up, because it comes after the script "
                "first uses the GPU, a thread or a loader. Do that work earlier, or "
                "cache it in a file."
            )
            self._reporter.send(Finding("slow-start", advice))


def _enter_overlay(plan: dict[str, Any]) -> None:
    try:
        overlay.enter(plan)
    except OSError as error:
        log.say(str(error))
        flush_output()
        os._exit(messages.MOUNT_FAILED_EXIT_CODE)


def _wait(pid: int, control: Channel) -> int:
    """The child's exit code. The control socket is silent meanwhile, unless it closes."""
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
    return os.waitstatus_to_exitcode(status)
