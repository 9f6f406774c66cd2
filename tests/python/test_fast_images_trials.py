"""The faster image pipeline in trials, on the simulated card, and in a patched script."""

import subprocess
import sys

import pytest
from autotune_harness.patch import joined_modules
from driver import Server

PICTURES = """
import random, torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as T

class Pictures(torch.utils.data.Dataset):
    steps = T.Compose([T.Resize(16), T.ToTensor(), T.Normalize([0.4] * 3, [0.3] * 3)])
    def __len__(self):
        return 8
    def __getitem__(self, index):
        pixels = random.Random(index).randbytes(3 * 16 * 16)
        return self.steps(Image.frombytes("RGB", (16, 16), pixels)), index

def expected(indices):
    return torch.stack([Pictures()[int(index)][0] for index in indices])
"""
ON_THE_CARD = """
model = nn.Linear(4, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loaders = DataLoader(Pictures(), 4, {options}), DataLoader(Pictures(), 4)
for loader in loaders:
    for images, indices in loader:
        moved = [images.cuda(), images.to("cuda", torch.float64, non_blocking=True)]
        stayed_bytes = getattr(images, "_floats", False) is None
        are_same = [torch.equal(each.cpu().float(), expected(indices)) for each in (*moved, images)]
        say([stayed_bytes, all(are_same), [str(each.dtype) for each in moved]])
        if loader is loaders[0]:
            learn([moved[0].flatten(1)[:, :4], moved[0].flatten(1)[:, :1]])
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("card"), cards=1)
    server.preload("torchvision")
    yield server
    server.stop()


@pytest.mark.parametrize("options", ["", "num_workers=1", "num_workers=1, pin_memory=True"])
def test_training_and_validation_copy_bytes_to_the_card_and_get_the_same_floats(card, options):
    source = PICTURES + ON_THE_CARD.format(options=options)
    trial = card.run(source, steps=None, model="", fast_images=True)
    assert trial.effective["fast_images"] is True
    assert trial.said == [[True, True, ["torch.float32", "torch.float64"]]] * 4, trial.output


def test_only_a_script_that_reads_pictures_gets_a_finding(card):
    def found(source):
        waste = card.run(source, inspect={"waits_for_data": True}).inspection["waste"]
        return [
            each["detail"] for each in waste if each["kind"] == "fast_images" and each["detail"]
        ]

    pictures = "while True:\n    for _ in DataLoader(Pictures(), 4):\n        learn(table(4)[:])"
    assert found(PICTURES + pictures) == ["converts each picture to floats by itself"]
    assert found("train(DataLoader(table(), 4))") == []


PATCHED = """
import autotune_fixes
autotune_fixes.speed_up_images()

def collate(samples):
    return torch.utils.data.default_collate(samples), type(samples[0][0]).__name__

if __name__ == "__main__":
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": collate}
    for (images, indices), kind in DataLoader(Pictures(), 8, **options):
        print(kind, type(images).__name__, torch.equal(images, expected(indices)))
"""


def test_the_patchs_file_works_in_a_spawned_worker(tmp_path):
    (tmp_path / "autotune_fixes.py").write_text(joined_modules.join(["fast_images"]))
    (tmp_path / "train.py").write_text(PICTURES + PATCHED)
    output = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, text=True)
    assert output == "PendingFloats Tensor True\n"
