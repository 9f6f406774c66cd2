"""Ends a trial whose script raises an error: as a failure, or with the results that it has."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from ..base.monkey_patches import Call, MonkeyPatches
from ..network import holding
from ..protocol.channel import flush_output
from ..pytorch import errors, ranks
from ..reporting import failures
from ..reporting.reporter import Reporter

# A function of the error, and of whether it may come from a request that the trial has held back.
# It returns True once it has ended the trial with its results.
Recover = Callable[[BaseException, bool], bool]


def counts_as_end(error: BaseException, reporter: Reporter) -> bool:
    """Whether a trial's steps so far count, as if the script had ended at this error."""
    has_own_ending = reporter.start.proof is not None or reporter.start.probe == "validation"
    return not has_own_ending and holding.may_have_caused(error)


def on_error(reporter: Reporter, patches: MonkeyPatches, recover: Recover | None = None) -> None:
    """Has an uncaught error fail the trial, unless it counts as the end or `recover` takes it."""
    pid = os.getpid()

    def crash(original: Call, kind: type, error: BaseException, traceback: Any) -> None:
        original(kind, error, traceback)
        if os.getpid() != pid or (recover and recover(error, holding.may_have_caused(error))):
            return
        if not reporter.in_block and counts_as_end(error, reporter):
            patches.run_exit_actions()
            flush_output()
            os._exit(0)
        failure = failures.classify(error, reporter.start.config)
        if ranks.has_peers() and errors.is_loss_of_a_peer(error):
            reporter.fail_unless_another_does(failure)
        else:
            reporter.fail(failure)

    patches.wrap(sys, "excepthook", crash)
