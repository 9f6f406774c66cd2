"""The harness reads and rewrites every example message unchanged, as `autotune` does."""

import dataclasses
import json
import subprocess
import sys
import typing

import pytest
from autotune_harness.protocol import (
    control,
    data_check,
    file_notes,
    inspection,
    profile,
    proof,
    quality,
    ranks,
    real_run,
    trial,
)
from autotune_harness.protocol.message import Message, decode, encode
from driver import HARNESS, assert_alike, examples

FILES = {
    "trial-commands": [trial],
    "trial-events": [trial, inspection, data_check, profile, proof, quality],
    "control-orders": [control],
    "control-reports": [control],
    "file-notes": [file_notes],
    "ranks-messages": [ranks],
    "real-run-settings": [real_run.Settings],
    "real-run-entries": [real_run.Entry],
}


def kinds(name):
    for source in FILES[name]:
        found = [source] if isinstance(source, type) else vars(source).values()
        yield from (
            each for each in found if dataclasses.is_dataclass(each) and issubclass(each, Message)
        )


def rebuilt(value, hint):
    """With each nested table as the dataclass that the harness would have built."""
    inner = typing.get_args(hint) or [hint]
    if isinstance(value, list):
        return [rebuilt(item, inner[0]) for item in value]
    if value is None or not dataclasses.is_dataclass(inner[0]):
        return value
    hints = typing.get_type_hints(inner[0])
    return inner[0](**{name: rebuilt(item, hints[name]) for name, item in value.items()})


@pytest.mark.parametrize("name", FILES)
def test_each_example_is_read_and_written_unchanged(name):
    for example in examples(name):
        message = decode(json.dumps(example), kinds(name))
        assert json.loads(encode(rebuilt(vars(message), type(message)))) == example


def test_every_message_has_an_example():
    shown = {
        type(decode(json.dumps(each), kinds(name))) for name in FILES for each in examples(name)
    }
    assert shown == {kind for name in FILES for kind in kinds(name)}


@pytest.mark.parametrize("line", ['{"type": "switch"}', '{"type": "sync", "step": 1, "strid": 1}'])
def test_an_unknown_command_or_field_is_not_taken_for_another(line):
    with pytest.raises((KeyError, TypeError)):
        decode(line, [trial.Inspect, trial.Sync])


def test_the_description_for_doctor_has_the_examples_fields(tmp_path):
    subprocess.run([sys.executable, HARNESS / "describe.py", tmp_path / "answer"], check=True)
    assert_alike(json.loads((tmp_path / "answer").read_text()), examples("doctor")[0])
