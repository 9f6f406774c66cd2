"""`image_size` and `resize_first` act on an unmodified script, unless they would harm it."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from autotune_harness.modes.write_patch import propose
from autotune_harness.protocol.patch import PatchRequest
from driver import HARNESS, SAME_WORKERS

SCRIPT = """\
import argparse, json, sys, numpy as np, PIL.Image, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T, tv_tensors
from torchvision.transforms import v2

parser = argparse.ArgumentParser()
for name, default in {options!r}.items():
    parser.add_argument(name, type=int, default=default)
args = parser.parse_args({words})

class Photos(Dataset):
    def __init__(self, *steps):
        self.transform = T.Compose([*steps, T.ToTensor()])
    def __len__(self):
        return 16
    def __getitem__(self, index):
        photo = PIL.Image.new("RGB", (120, 80), (index, 100, 200))
        return {sample}

def pooled(*first):
    return nn.Sequential(*first, nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())

if __name__ == "__main__":
    loader = DataLoader(Photos({train}), 4, {loading})
    validation = DataLoader(Photos({validation}), 4, {loading})
    model = {model}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range({epochs}):
        for x, *_ in loader:
            optimizer.zero_grad()
            model(x).mean().backward()
            optimizer.step()
        sizes = [x.shape[-1], next(iter(validation))[0].shape[-1]]
        resize = getattr(validation.dataset.transform.transforms[0], "size", None)
        print("said", json.dumps([*sizes, resize]))
"""
USUAL = {
    "options": {},
    "words": "[]",
    "sample": "self.transform(photo), index % 2",
    "train": "T.RandomResizedCrop(32)",
    "validation": "T.Resize(40), T.CenterCrop(32)",
    "loading": "",
    "model": "pooled()",
    "epochs": 10**6,
}
HALF = [16, 16, 20]
BY_HAND = "lambda photo: photo.resize((args.img_size, args.img_size))"
OWN_CODE = {"options": {"--img-size": 32}, "train": BY_HAND, "validation": BY_HAND}
FIXED = "nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))"


def script(**parts):
    return SCRIPT.format(**USUAL | parts)


@pytest.fixture
def trial(server):
    server.preload("torchvision", "torchvision.transforms.v2")

    def trial(text, options=None, **more):
        return server.run(text, **{"steps": 6, **more}, prelude="", model="", options=options)

    return trial


def checked(trial, **parts):
    return trial(script(**parts), {"image_sizes": [16, 32, 48]}, steps=2).ready


@pytest.mark.parametrize("loading", ["", "num_workers=1, persistent_workers=True"])
def test_a_trial_scales_training_and_validation(trial, loading):
    scaled = trial(script(loading=loading), {"own_image_size": 32}, image_size=16)
    assert (scaled.effective["image_size"], scaled.said[0]) == (16, HALF)


def test_a_block_leaves_the_next_one_the_scripts_own_transforms(server, trial):
    with server.blocks(script(train="T.ColorJitter(0.3), T.Resize((32, 32))"), model="") as process:
        process.block(6)
        changed = process.block(6, options={"own_image_size": 32}, image_size=16, resize_first=True)
        own = process.block(6)
    assert (changed.said[0], changed.effective["resize_first"]) == (HALF, True)
    assert (own.said[0], own.effective["resize_first"]) == ([32, 32, 40], False)


def with_target(target):
    return {"sample": f"self.transform(photo), {target}"}


BOXES = "tv_tensors.BoundingBoxes([[9, 9, 60, 50]], format='XYXY', canvas_size=(80, 120))"
HARMLESS = {
    "usual": {},
    "a mask with the same transform": with_target("self.transform(photo.convert('L'))"),
    "boxes as shares": with_target("torch.tensor([[0.1, 0.2, 0.5, 0.9]])"),
    "a caption": with_target("torch.arange(20)"),
    "boxes of torchvision's, and four labels": {
        "sample": f"(lambda x, b: (T.ToTensor()(x), b, torch.tensor([3, 7, 9, 20])))"
        f"(*v2.Compose(self.transform.transforms[:-1])(photo, {BOXES}))",
        "train": "v2.Resize((32, 32))",
        "validation": "v2.Resize((32, 32))",
    },
    "validation on whole pictures": {"validation": ""},
    "a model that needs larger pictures": {"model": "pooled(nn.Conv2d(3, 3, 25))"},
}


@pytest.mark.parametrize("parts", HARMLESS.values(), ids=HARMLESS)
def test_the_size_can_be_set(trial, parts):
    ready = checked(trial, **parts)
    assert (ready["inert"].get("image_size"), ready["size_options"]) == (None, [])


REFUSED = {
    "a fixed linear layer": ({"model": FIXED}, "one size only (at 16: RuntimeError"),
    "a vision transformer": (
        {"model": "sys.modules['torchvision'].models.VisionTransformer(32, 8, 1, 1, 8, 8)"},
        "one size only",
    ),
    "a view that changes the batch": (
        {"model": "nn.Sequential(nn.Flatten(0), nn.Unflatten(0, (-1, 768)), nn.Linear(768, 2))"},
        "one size only",
    ),
    "a decoder of one size": (
        {"model": "nn.Sequential(nn.Conv2d(3, 3, 1), nn.Upsample((32, 32)))"},
        "one size only",
    ),
    "a model that resizes": ({"model": "pooled(nn.Upsample((24, 24)))"}, "resizes its pictures"),
    "a mask by hand": (with_target("np.array(photo.convert('L').resize((32, 32)))"), "a mask"),
    "a heat map": (with_target("torch.zeros(2, 8, 8)"), "a mask"),
    "boxes by hand": (with_target("torch.tensor([[4, 6, 20, 30]])"), "boxes or points"),
    "points in a list": (with_target("[4.5, 6.0, 20.0, 30.0, 9.0, 9.0]"), "boxes or points"),
    "training by hand": ({"train": "lambda photo: photo.resize((32, 32))"}, "{image_size}"),
    "validation by hand": ({"validation": "lambda photo: photo.resize((32, 32))"}, "{image_size}"),
}


@pytest.mark.parametrize(("parts", "why"), REFUSED.values(), ids=REFUSED)
def test_the_size_is_refused_in_one_line(trial, parts, why):
    said = checked(trial, **parts)["inert"]["image_size"]
    assert why in said and "\n" not in said


def test_the_check_leaves_the_training_as_it_was(trial):
    text = script(model="pooled(nn.BatchNorm2d(3), nn.Dropout(0.5))")
    assert trial(text, {"image_sizes": [16]}).losses[:4] == trial(text).losses[:4]


def test_the_scripts_options_are_offered_where_its_own_code_resizes(trial):
    others = {"--batch-size": 32, "--width": 32, "--test-size": 32, "--val-resize-size": 40}
    ready = checked(trial, **OWN_CODE | {"options": {"--img-size": 32, **others}})
    options = {each["name"]: each["length"] for each in ready["size_options"]}
    assert options == {"--img-size": 32, "--val-resize-size": 40}
    assert "image_size" not in ready["inert"]


@pytest.fixture
def patched(trial, tmp_path):
    """The patch's command and files, and what the patched script says in a plain run."""

    def patched(settings, **parts):
        path = tmp_path / "train.py"
        path.write_text(script(**parts, words="sys.argv[1:]", epochs=3))
        source = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
        seen = trial(source, {"image_sizes": [16]}, inspect={})
        command, layout = ["python", "train.py"], seen.inspection["layout"]
        fields = {"in_source": [], "validation": {}, "validation_stacks": [], "device": "cpu"}
        fields |= {"validation_must_stay": False, "layout": layout | {"main_file": str(path)}}
        fields |= {"settings": settings, "own": seen.effective, "sources": ["train.py"]}
        fields |= {"folder": str(tmp_path), "command": command, "started_as": command}
        proposal = propose(PatchRequest(**fields, workers=SAME_WORKERS))
        assert proposal["left_out"] == {}
        for file in proposal["files"]:
            (tmp_path / file["path"]).write_text(file["after"])
        words = proposal["command"][2:]
        start = f"import sys; sys.argv[1:] = {words!r}; sys.path.insert(0, {str(tmp_path)!r})\n"
        return words, [each["path"] for each in proposal["files"]], trial(start + source)

    return patched


BOTH_FILES = ["train.py", "autotune_fixes.py"]
FROM_OPTIONS = {"options": {"--px": 32, "--edge": 40}, "train": "T.RandomResizedCrop(args.px)"}
PATCHES = {
    "literals": ({}, "", BOTH_FILES),
    "options": (
        FROM_OPTIONS | {"validation": "T.Resize(args.edge), T.CenterCrop(size=args.px)"},
        "--px 16 --edge 20",
        [],
    ),
    "an option beside a literal": (
        FROM_OPTIONS | {"validation": "T.Resize(40), T.CenterCrop(args.px)"},
        "",
        BOTH_FILES,
    ),
}


@pytest.mark.parametrize(("parts", "words", "files"), PATCHES.values(), ids=PATCHES)
def test_the_patch_scales_training_and_validation(patched, parts, words, files):
    *patch, after = patched({"image_size": 16}, **parts)
    assert (patch, after.said[0]) == ([words.split(), files], HALF)


def test_the_patch_uses_the_option_where_the_scripts_own_code_resizes(patched):
    *patch, after = patched({"image_size": 16}, **OWN_CODE)
    assert (patch, after.said[0]) == ([["--img-size", "16"], []], [16, 16, None])


JITTER = "T.ColorJitter(0.3, 0.3, 0.3, 0.1), T.Resize((32, 32))"


def test_one_patch_resizes_first_and_caches_the_smaller_pictures(patched):
    settings = {"resize_first": True, "cache": "memory", "image_size": 16}
    *_, after = patched(settings, train=JITTER)
    assert {name: after.effective[name] for name in settings} == settings


def test_a_spawned_worker_scales_its_own_global_transform(tmp_path):
    text = """
    from autotune_harness.standalone.image_scale import set_image_size
    import torch, torchvision
    RESIZE = torchvision.transforms.Resize((32, 32))
    class Data(torch.utils.data.Dataset):
        def __len__(self): return 1
        def __getitem__(self, index): return RESIZE(torch.zeros(3, 50, 50))
    if __name__ == "__main__":
        set_image_size(16, instead_of=32)
        loader = torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="spawn")
        print([batch.shape[-1] for batch in loader])
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(text))
    variables = {**os.environ, "PYTHONPATH": str(HARNESS)}
    said = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, env=variables)
    assert json.loads(said) == [16]


def reordering(trial, **parts):
    waste = trial(script(**parts), inspect={"waits_for_data": True}).inspection["waste"]
    found = [each for each in waste if each["kind"] == "resize_first"]
    return [(each["detail"], each["obstacle"]) for each in found]


def test_only_an_augmentation_before_the_resize_is_named(trial):
    assert reordering(trial, train=JITTER) == [("ColorJitter", None)]
    assert reordering(trial, train="T.Resize((32, 32)), T.ColorJitter(0.3)") == []


def test_a_rotation_stays_before_the_resize_beside_a_mask_from_other_code(trial):
    mask, rotation = with_target("torch.zeros(32, 32)"), "T.RandomRotation(9), T.Resize((32, 32))"
    assert reordering(trial, train=JITTER, **mask) == [("ColorJitter", None)]
    assert reordering(trial, train=rotation) == [("RandomRotation", None)]
    assert "mask" in reordering(trial, train=rotation, **mask)[0][1]


# The model waits for each pixel, so a smaller size is sure to win.
WAITS = "pooled(type('Waits', (nn.Module,), {'forward': lambda _, x: wait(x)})())"
WAIT = "import time\ndef wait(x):\n    time.sleep(x.shape[-1] ** 2 / 2e4)\n    return x\n"


@pytest.mark.needs_binary
def test_a_sweep_offers_the_fastest_size_and_proves_its_patch(tmp_path):
    def autotune(*words):
        command = [HARNESS.parents[1] / "target/release/autotune", *words]
        variables = {**os.environ, "OMP_NUM_THREADS": "1"}
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    (tmp_path / "train.py").write_text(WAIT + script(model=WAITS, epochs=40))
    knobs = "--knob=image_size=16,32", "--knob=num_workers=0"
    said = autotune("tune", "--out=out", *knobs, "--", sys.executable, "train.py")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert "With another recipe (image_size=16)" in said
    assert [each["config"]["image_size"] for each in summary["best_by_image_size"]] == [16, 32]
    assert summary["best_same_recipe"]["changes"] == []
    applied = autotune("apply", "out", "--allow-recipe-change")
    assert "Proven" in applied and "learning rate" not in applied
    assert "set_image_size(16, instead_of=32)" in (tmp_path / "train.py").read_text()
