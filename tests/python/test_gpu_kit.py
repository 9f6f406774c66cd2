"""The runner of the kit for a real card, with made-up checks and no card."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from gpu_kit.checks import every_check
from gpu_kit.context import Check, NotRun, expect
from gpu_kit.kit import Kit, Machine, NativeTest, Unusable
from gpu_kit.runner import NO_TIME, STOPPED, ResultFile, exit_code, run_checks, select

CHECKOUT = Path(__file__).parents[2]
KIT = Kit(Path("kit"), "2.15.0", "13.2", [NativeTest("worker.test", "tests::cuda_steps", False)])
MACHINE = Machine("A Card", False, 1, "2.11.0+cu130", "13.0", None, "torch", "3.12", "Linux", "0")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results/gpu-check.json"


def run(out, checks, seconds=600):
    """The exit code, and the checks in the result file."""
    file = ResultFile(out, {"card": MACHINE.card}, time.monotonic())
    results = run_checks(checks, KIT, MACHINE, time.monotonic() + seconds, file)
    return exit_code(results), json.loads(out.read_text())["checks"]


def verdicts(checks):
    return [(check["status"], check["reason"]) for check in checks]


def passes(context):
    context.figures["rate"] = 640


def hangs(context):
    context.run(["sleep", "600"])


def test_the_filter_keeps_the_order_and_refuses_a_word_that_matches_nothing():
    checks = [Check(name, passes) for name in ["script/a", "script/b", "native/a"]]
    assert select(checks, []) == checks
    assert select(checks, ["native", "/b"]) == checks[1:]
    with pytest.raises(Unusable, match="no check has `scirpt`"):
        select(checks, ["native", "scirpt"])


def test_checks_go_on_after_each_kind_of_failure_and_keep_their_figures(out):
    def wrong(context):
        passes(context)
        expect(False, "too slow")

    def crashes(context):
        context.succeed(["sh", "-c", "echo no kernel >&2; exit 7"])

    checks = [
        Check("wrong", wrong),
        Check("crashes", crashes),
        Check("raises", lambda _: {}["key"]),
    ]
    code, results = run(out, [*checks, Check("hangs", hangs, limit_s=0.1), Check("fine", passes)])
    assert code == 1
    assert verdicts(results) == [
        ("failed", "too slow"),
        ("failed", "`sh -c` ended with code 7: no kernel"),
        ("failed", "KeyError('key')"),
        ("failed", "it took over 0.1 s"),
        ("passed", None),
    ]
    assert results[0]["figures"] == results[4]["figures"] == {"rate": 640}
    assert list(results[1]["logs"].values()) == ["no kernel\n"]


def test_one_file_names_the_card_and_is_written_after_every_check(out):
    seen = []
    code, _ = run(out, [Check("a", passes), Check("b", lambda _: seen.append(out.read_text()))])
    midway = json.loads(seen[0])
    assert midway["card"] == "A Card"
    assert verdicts(midway["checks"]) == [("passed", None), ("not-run", STOPPED)]
    assert code == 0 and list(out.parent.iterdir()) == [out]


def test_what_does_not_fit_into_the_time_is_not_run(out):
    code, results = run(out, [Check("hangs", hangs), Check("late", passes)], seconds=0.2)
    assert code == 3 and verdicts(results) == [("not-run", NO_TIME)] * 2


def test_ctrl_c_kills_the_running_program_and_keeps_the_results(out, tmp_path):
    pid = tmp_path / "pid"

    def interrupt_once_started():
        if pid.exists() and pid.read_text():
            raise KeyboardInterrupt

    def interrupted(context):
        context.run(["sh", "-c", f"echo $$ > {pid}; exec sleep 600"], None, interrupt_once_started)

    code, results = run(out, [Check("a", passes), Check("b", interrupted), Check("c", passes)])
    assert code == 3 and verdicts(results) == [("passed", None), *[("not-run", STOPPED)] * 2]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_a_check_that_cannot_run_gives_its_reason(out):
    def unavailable(_):
        raise NotRun("no Landlock")

    code, results = run(out, [Check("a", unavailable), *select(every_check(KIT), ["native/"])])
    assert code == 3 and verdicts(results)[0] == ("not-run", "no Landlock")
    assert [result["name"] for result in results[1:]] == ["native/steps", "native/step-rate"]
    for status, reason in verdicts(results[1:]):
        assert status == "not-run"
        assert "torch 2.15.0 for CUDA 13" in reason and "torch 2.11.0 for CUDA 13" in reason


def test_a_folder_is_refused_as_the_result_file(tmp_path):
    with pytest.raises(Unusable, match="--out"):
        run(tmp_path, [Check("a", passes)])


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ([CHECKOUT / "scripts/gpu-check", "nowhere"], "is not a kit"),
        ([CHECKOUT / "scripts/gpu-check", "--fast"], "--help"),
        ([sys.executable, CHECKOUT / "scripts/gpu-kit"], "--pack"),
        ([sys.executable, CHECKOUT / "scripts/gpu-kit", "--minutes", "0"], "0.1 or more"),
    ],
)
def test_bad_input_names_its_fix(command, advice, tmp_path):
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and advice in done.stderr
