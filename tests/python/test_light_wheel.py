"""The command as the light wheel installs it: with no native runner beside it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs_binary

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    binary = shutil.copy(ROOT / "target/release/autotune", tmp_path)
    (tmp_path / "tools").mkdir()
    (tmp_path / "my.toml").write_text('[workload]\nmodel = "tiny-cnn"\n[space]\nbatch_size = [16]')
    variables = {"PATH": f"{tmp_path / 'tools'}:/usr/bin:/bin", "HOME": str(tmp_path)}
    return lambda *words: subprocess.run(
        [binary, *words], cwd=tmp_path, env=variables, capture_output=True, text=True
    )


def test_doctor_notes_the_missing_runner_and_does_not_call_it_a_problem(run):
    checks = {
        check["name"]: check for check in json.loads(run("doctor", "--json").stdout)["checks"]
    }
    assert checks["native runner"]["level"] == "note"
    assert "uv tool install" in checks["native runner"]["fix"]


def test_a_built_in_model_says_how_to_get_the_runner_and_then_finds_it_on_the_path(run, tmp_path):
    refused = run("sweep", "my.toml")
    assert refused.returncode == 1 and "Get it with `uv tool install" in refused.stderr
    (tmp_path / "tools/autotune-native").symlink_to(ROOT / "tests/cli/unruly_worker.py")
    swept = run("sweep", "my.toml", "--json")
    assert json.loads(swept.stdout)["baseline"]["samples_per_s"] == pytest.approx(160)
