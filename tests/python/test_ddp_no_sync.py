"""DDP's ranks make the same updates when they exchange gradients once for each."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from driver import HARNESS

# The options of `train` in `exchanging_ranks.py`, and the most passes that may still exchange.
CASES = {
    "plain": ({}, 15),
    "short last update": ({"batches": 14}, 12),
    "clips a short last update": ({"batches": 14, "clips": True}, 12),
    "passes left over": ({"batches": 14, "flushes": False}, 16),
    "passes left over are dropped": ({"batches": 14, "flushes": False, "drops": True}, 16),
    "all ranks read between passes": ({"reads": [10, 21], "clips": True}, 15),
    "one rank reads between passes": ({"reads": [10, 21], "readers": [0]}, 15),
    "one rank reads a short update": ({"batches": 14, "reads": [14, 28], "readers": [0]}, 12),
    "reads in each pass": ({"reads": list(range(49))}, 48),
    "the last backward pass is skipped": ({"skips": [12], "clips": True}, 15),
    "unused weights": ({"batches": 14, "clips": True, "find_unused_parameters": True}, 12),
    "gradients in buckets": ({"batches": 14, "gradient_as_bucket_view": True}, 12),
}
LEFT_ALONE = {"own no_sync": {"has_own": True}, "static graph": {"static_graph": True}}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    cases = {name: options for name, (options, _) in CASES.items()} | LEFT_ALONE
    script, store = (
        Path(__file__).with_name("exchanging_ranks.py"),
        tmp_path_factory.mktemp("ranks"),
    )
    done = subprocess.run(
        [sys.executable, script, store / "store", json.dumps(cases)],
        env={**os.environ, "PYTHONPATH": str(HARNESS), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


@pytest.mark.parametrize("case", CASES)
def test_the_weights_and_logs_are_the_same_with_fewer_exchanges(ranks, case):
    error, _, exchanges = ranks[0][case]
    assert error < 1e-4 and exchanges <= CASES[case][1]


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_a_script_that_needs_its_own_exchanges_keeps_them(ranks, case):
    error, own_exchanges, exchanges = ranks[0][case]
    assert (error, exchanges) == (0, own_exchanges)


def test_a_rank_that_reads_alone_says_once_what_it_sees(ranks):
    assert ranks[1].count("only some ranks read gradients") == 1
