"""What a protected process notes about its files, and how it maps large ones."""

import json
import os
import subprocess
import sys

import pytest
from driver import HARNESS

LARGE_BYTES = 20 << 20


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def notes_of(code, project):
    """Runs `code` under redirection."""
    layer, notes = project.with_name("layer"), project.with_name("notes")
    layer.mkdir()
    notes.touch()
    (project / "main.py").write_text(code)
    variables = {
        "PYTHONPATH": str(HARNESS),
        "AUTOTUNE_LAYERS": str(layer),
        "AUTOTUNE_DIRECT": f"/dev:/proc:{layer}",
        "AUTOTUNE_FILE_NOTES": str(notes),
        "AUTOTUNE_PROJECT": json.dumps([str(project)]),
    }
    environment = {**os.environ, **variables}
    subprocess.run([sys.executable, "main.py"], cwd=project, env=environment, check=True)
    return [json.loads(line) for line in notes.read_text().splitlines()]


READS = """
import json, os, shutil, helper

def load(path):
    with open(path) as file:
        return file.read()

class Dataset:
    def __init__(self):
        load("index.json"), load("augment.yaml")

load("conf/model/small.yaml"), load("settings.toml"), load("model.json"), load("../outside.yaml")
exec(load("overrides.py"))
Dataset(), load("large.json"), load("labels.csv")
for number in range(40):
    load(f"samples/{number}/meta.json")
load("late.json")
shutil.copy("unused.py", "snapshot.py")
load("rewritten.yaml"), open("rewritten.yaml", "w")
load("replaced.json"), open("next", "w"), os.replace("next", "replaced.json")
"""


def test_modules_and_configuration_are_sources_and_data_and_output_are_not(project):
    sources = {"helper.py", "overrides.py", "conf/model/small.yaml", "settings.toml"}
    sources |= {"model.json", "augment.yaml", "late.json"}
    others = {"index.json", "labels.csv", "unused.py", "rewritten.yaml", "replaced.json"}
    others |= {"../outside.yaml", *(f"samples/{number}/meta.json" for number in range(40))}
    for name in sources | others:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("0")
    (project / "large.json").write_text("0" * 10**6)
    notes = notes_of(READS, project)

    def noted(kind):
        return {os.path.relpath(note["path"], project) for note in notes if note["type"] == kind}

    assert noted("source") - noted("not_a_source") == sources | {"main.py"}
    # The later samples are passed over at once.
    assert "samples/39/meta.json" not in noted("source")


MAPS = """
import numpy as np

mapped = np.memmap("data.bin", np.uint8, offset=5000, shape=(3000, 5000), order="F")
plain = np.memmap("data.bin", np.uint8, "r", offset=5000, shape=(3000, 5000), order="F")
assert (mapped == plain).all() and mapped[1, 0] == 7 and mapped.flags.writeable
assert (type(mapped), mapped.mode, mapped.filename) == (np.memmap, "r+", plain.filename)
view = mapped[:, -1]
{use}
later = np.memmap("data.bin", np.uint8, "r", offset=5000, shape=(3000, 5000), order="F")
assert later[1, 0] == 7 and later[-1, -1] == view[-1] == {expected}
"""


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("mapped.flush(); mapped[:2, :2].astype(float)[0] = 1", 0),
        ("mapped[-1, -1] = 3", 3),
        ("mapped[-1] += 2; view[-1] += 1", 3),
        ("np.add(view, 3, out=view); mapped.flush()", 3),
    ],
)
def test_a_large_mapped_file_is_copied_only_once_the_script_writes(use, expected, project):
    content = (bytes(5001) + b"\7").ljust(LARGE_BYTES, b"\0")
    (project / "data.bin").write_bytes(content)
    notes = notes_of(MAPS.format(use=use, expected=expected), project)
    copied = [note["copied"] for note in notes if note["type"] == "opened_for_writing"]
    assert copied == ([False, True] if expected else [False])
    assert len(list(project.with_name("layer").rglob("data.bin"))) == (1 if expected else 0)
    assert (project / "data.bin").read_bytes() == content


def test_a_file_that_the_script_has_made_is_mapped_as_usual(project):
    code = f"""
import numpy as np
np.memmap("made.bin", mode="w+", shape={LARGE_BYTES})
np.memmap("made.bin").fill(3)
assert np.memmap("made.bin", mode="r")[-1] == 3
"""
    assert [note["type"] for note in notes_of(code, project)] == ["source"]
