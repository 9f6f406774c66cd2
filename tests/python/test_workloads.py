"""Whole scripts take loader and model knobs together.

AUTOTUNE_TEST_SCRIPTS names a folder of further scripts to try.
"""

import os
from pathlib import Path

import pytest
from PIL import Image

KNOBS = {"num_workers": 3, "batch_size": 4, "precision": "bf16", "fused_optimizer": True}
ROOT = Path(__file__).parents[2]
WORKLOADS = ["slow_storage", "photos_starved", "small_table", "ragged_text", "photos_cnn"]
SCRIPTS = [ROOT / "sweeps/script.py"]
SCRIPTS += [ROOT / f"benchmarks/workloads/{name}.py" for name in WORKLOADS]
if folder := os.environ.get("AUTOTUNE_TEST_SCRIPTS"):
    SCRIPTS += sorted(Path(folder).resolve().glob("*.py"))


def check(trial):
    assert trial.effective.items() >= KNOBS.items()
    assert trial.each("samples") == [4] * 4
    assert len(trial.losses) >= 3 and not trial.failed


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_file(run, script):
    source = f"""
        import runpy, sys
        sys.path.insert(0, {str(script.parent)!r})
        runpy.run_path({str(script)!r}, run_name="__main__")
    """
    trial = run(source, steps=4, model="", **KNOBS)
    check(trial)
    assert script.name in trial.ready["sites"]["loader"]


def test_torchvision_on_an_image_folder(run, server, tmp_path):
    server.preload("torchvision")
    (tmp_path / "grey").mkdir()
    for shade in range(24):
        Image.new("RGB", (48, 40), (10 * shade,) * 3).save(tmp_path / "grey" / f"{shade}.jpg")
    source = f"""
        import torchvision as tv
        crop = tv.transforms.Compose([tv.transforms.RandomCrop(32), tv.transforms.ToTensor()])
        net = tv.models.squeezenet1_1(num_classes=2)
        descent = torch.optim.SGD(net.parameters(), 1e-3, 0.9)
        for x, y in DataLoader(tv.datasets.ImageFolder({str(tmp_path)!r}, crop), 2, True):
            descent.zero_grad()
            nn.CrossEntropyLoss()(net(x), y).backward()
            descent.step()
    """
    check(run(source, steps=4, model="", **KNOBS))


def test_padded_dicts_with_text_under_accumulation_and_clipping(run):
    source = """
        def collate(lengths):
            ids = nn.utils.rnn.pad_sequence([torch.arange(length) for length in lengths])
            return {"ids": ids, "names": [str(length) for length in lengths]}

        net = nn.Sequential(nn.Embedding(99, 8), nn.TransformerEncoderLayer(8, 2, 16))
        adam = torch.optim.AdamW(net.parameters())
        for count, batch in enumerate(DataLoader(range(5, 99), 2, True, collate_fn=collate)):
            net(batch["ids"]).square().mean().backward()
            if count % 2:
                nn.utils.clip_grad_norm_(net.parameters(), 0.5)
                adam.step()
                adam.zero_grad()
    """
    trial = run(source, steps=4, model="", **KNOBS)
    check(trial)
    assert trial.ready["loader"]["wave"] == 6
