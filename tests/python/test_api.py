"""`import autotune` over the real binary, from plain Python and in a Jupyter kernel."""

import html
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import autotune
import jupyter_client
import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.needs_binary

ROOT = Path(__file__).parents[2]
# With the stand-in worker, a trial's rate is ten times its batch size, and a batch of 4 hangs.
MODEL = '[workload]\nmodel = "tiny-cnn"\n[space]\nbatch_size = [1, {batch_size}]'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working folder with three sweep files, and the checkout's package and binary."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{ROOT / 'target/release'}:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("AUTOTUNE_NATIVE", str(ROOT / "tests/cli/unruly_worker.py"))
    Path("table.csv").write_text("tile,throughput\n1,10\n2,30\n3,20\n")
    Path("table.toml").write_text('[workload]\nreplay = "table.csv"')
    Path("model.toml").write_text(MODEL.format(batch_size=16))
    Path("hangs.toml").write_text(MODEL.format(batch_size=4))


def wait_for_the_hanging_trial():
    """Returns its process id."""
    deadline = time.monotonic() + 120
    while not Path("pids").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return int(Path("pids").read_text().split()[0])


def test_importing_loads_neither_torch_nor_pandas():
    code = "import autotune, sys; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_a_sweep_prints_what_the_command_prints_and_returns_its_folder(capsys):
    results = autotune.sweep("table.toml", strategy="grid")
    assert results.folder == Path("results/table").absolute()
    assert results.summary["best"]["config"] == {"tile": 2}
    assert set(results.trials.samples_per_s) == {10, 20, 30}
    printed = capsys.readouterr().out
    assert "Searching 3 points with grid" in printed and "results/table/report.html" in printed


def test_results_stay_as_they_were_when_their_folder_is_used_again(capsys):
    first = autotune.sweep(Path("table.toml"), out="my out", strategy="grid", quiet=True)
    second = autotune.sweep("table.toml", out=Path("my out"), trials=1, fresh=True, quiet=True)
    assert (set(first.trials.tile), set(second.trials.tile)) == ({1, 2, 3}, {1})
    assert capsys.readouterr() == ("", "")


def test_a_diagnosis_beside_a_sweep_is_not_mistaken_for_it():
    swept = autotune.sweep("model.toml", strategy="grid")
    diagnosed = autotune.diagnose("model.toml")
    assert diagnosed.folder == swept.folder / "diagnosis"
    assert diagnosed.summary["bottleneck"] == "compute" and set(diagnosed.trials.batch_size) == {1}


def test_load_writes_only_what_is_missing_or_out_of_date():
    swept = autotune.sweep("table.toml", strategy="grid")
    summary, report = swept.folder / "summary.json", swept.folder / "report.html"
    summary.write_text('{"verdict": "edited"}')
    assert autotune.load("results/table").summary == {"verdict": "edited"}
    os.utime(summary, (0, 0))
    assert autotune.load("results/table").summary == swept.summary
    report.unlink()
    assert autotune.load("results/table")._repr_html_() == swept._repr_html_()
    (swept.folder / "journal.jsonl").unlink()
    assert autotune.load("results/table").summary == swept.summary


def test_without_pandas_the_error_names_the_file(monkeypatch):
    results = autotune.sweep("table.toml")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs pandas.*results/table/trials\.csv"):
        len(results.trials)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: autotune.sweep("absent.toml"), "sweep absent.toml"),
        (lambda: autotune.sweep("table.toml", budget="soon"), "sweep --budget=soon table.toml"),
        (lambda: autotune.tune(["true"], knobs={"wokers": [1]}), "tune --knob=wokers=1 -- true"),
        (lambda: autotune.tune(["./absent"]), "tune -- ./absent"),
        (lambda: autotune.load("/absent"), "report /absent"),
    ],
)
def test_an_error_has_the_message_and_exit_code_of_the_command(call, words, monkeypatch, capsys):
    command = subprocess.run(["autotune", *words.split()], capture_output=True, text=True)
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    with pytest.raises(autotune.Error) as raised:
        call()
    assert f"error: {raised.value}\n" == command.stderr
    assert raised.value.exit_code == command.returncode
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("command", "knobs", "advice"),
    [
        ("python train.py", None, "as a list of words"),
        (["true"], {"precision": "bf16"}, r"must be a list, such as \['bf16'\]"),
        (["true"], {"num_workers": 4}, r"must be a list, such as \[4\]"),
        (["true"], ["num_workers"], "must be a dict"),
        (["true"], {"sizes": ["1,2"]}, "has a comma; list it in a sweep file"),
    ],
)
def test_what_the_command_line_would_misread_is_refused(command, knobs, advice):
    with pytest.raises(autotune.Error, match=advice):
        autotune.tune(command, knobs=knobs)


def test_arguments_reach_the_command_as_its_words(monkeypatch):
    Path("autotune").write_text('#!/bin/sh\nIFS="|"; echo "error: $*" >&2; exit 2')
    Path("autotune").chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd())

    def words(function, *arguments, **options):
        with pytest.raises(autotune.Error) as raised:
            function(*arguments, **options)
        return str(raised.value)

    for function in (autotune.tune, autotune.diagnose):
        said = words(function, Path("my job.ipynb"), python=Path("env/python"))
        assert said == f"{function.__name__}|--python=env/python|my job.ipynb"
    knobs = {"pin_memory": [False, True], "threads": range(1, 3)}
    said = words(autotune.tune, ["go", Path("a b"), 3], knobs=knobs, seed=0, slurm={"gpus": 1})
    assert said == (
        "tune|--knob=pin_memory=false,true|--knob=threads=1,2|--seed=0|--slurm=gpus=1|--|go|a b|3"
    )
    said = words(autotune.sweep, "my.toml", budget=1.5, devices=["cpu", "cpu"], fresh=True)
    assert said == "sweep|--budget=1.5|--devices=cpu,cpu|--fresh|--|my.toml"


def test_ctrl_c_in_a_script_stops_the_sweep_and_keeps_its_trials():
    # A shell starts background jobs with Ctrl-C ignored, and these tests may be such a job.
    code = (
        "import autotune, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "autotune.sweep('hangs.toml', strategy='grid'); print('went on')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as script:
        worker = wait_for_the_hanging_trial()
        script.send_signal(signal.SIGINT)
        said = script.communicate(timeout=60)[0]
    assert "KeyboardInterrupt: autotune has stopped" in said and "went on\n" not in said
    assert not Path(f"/proc/{worker}").exists() and Path("results/hangs/report.html").exists()
    assert list(autotune.load("results/hangs").trials.query("phase != 'probe'").status) == ["ok"]


def test_a_kernel_shows_progress_during_a_sweep_and_can_interrupt_it():
    manager, kernel = jupyter_client.manager.start_new_kernel(startup_timeout=300)
    try:
        kernel.execute("import autotune; autotune.sweep('hangs.toml', strategy='grid')")
        while "(baseline)" not in kernel.get_iopub_msg(timeout=120)["content"].get("text", ""):
            pass
        wait_for_the_hanging_trial()
        manager.interrupt_kernel()
        reply = kernel.get_shell_msg(timeout=60)["content"]
        assert reply["ename"] == "KeyboardInterrupt"
        assert "autotune.load('results/hangs')" in reply["evalue"]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert list(autotune.load("results/hangs").trials.query("phase != 'probe'").status) == ["ok"]


def test_the_example_notebook_tunes_a_script_and_shows_the_report():
    for folder in ("examples", "sweeps"):
        shutil.copytree(ROOT / folder, folder)
    notebook = nbformat.read("examples/results.ipynb", as_version=4)
    nbclient.execute(notebook, cwd="examples", timeout=300, startup_timeout=300)
    tuning, shown, *_ = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "num_workers=4" in "".join(output.text for output in tuning)
    page = html.unescape(shown[0].data["text/html"])
    for part in ("<h1>Best", "Slowest lines", "time.sleep(0.002)", "<svg"):
        assert part in page
    assert {0, 4} == set(autotune.load("results/notebook").trials.num_workers)


def test_verify_gives_the_verdicts_of_a_failed_check_and_refuses_a_replay():
    script = (ROOT / "tests/scripts/learns.py").read_text().replace("SGD", "Adam")
    Path("learns.py").write_text(script)
    tuned = autotune.tune(["python", "learns.py", 8], knobs={"batch_size": [10, 400]}, quiet=True)
    checked = autotune.verify(tuned, quality=True, time="5m", quiet=True)
    assert [each["verdict"] for each in checked.summary["quality"]] == ["worse"]
    with pytest.raises(autotune.Error, match="holds no script"):
        autotune.verify(autotune.sweep("table.toml", quiet=True).folder, quality=True)
