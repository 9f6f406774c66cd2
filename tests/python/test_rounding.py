"""Other rounding passes where it adds only noise, and fails or is cured where it harms."""

import copy
import io

import pytest
import torch
from autotune_harness.standalone.float32_layers import is_kept_in_float32, keep_in_float32
from torch import nn

LOOP = """
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
loader = DataLoader(TensorDataset(x, y), batch_size=min(len(x), 32))
while True:
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss(inputs, targets).backward()
        optimizer.step()
"""
CLASSIFY = "loss = lambda inputs, targets: nn.functional.cross_entropy(model(inputs), targets)\n"
REGRESS = "loss = lambda inputs, targets: nn.functional.mse_loss(model(inputs), targets)\n"
LABELS = "y = torch.randint(2, (len(x),))\n" + CLASSIFY
IMAGES = "import torchvision.models as zoo\nx = torch.randn(8, 3, 64, 64)\n" + LABELS
TOKENS = """
import transformers as hf
x = y = torch.randint(100, (8, 24))
loss = lambda inputs, targets: model(inputs, labels=targets).loss
"""
MLP = """
def mlp(width, outputs=2, middle=nn.Identity):
    layers = nn.Linear(width, 64), middle(64), nn.ReLU(), nn.Linear(64, 256), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(256, outputs))
"""
SINES = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.phase, self.rest, self.bands = nn.Linear(1, 16), mlp(16), torch.randn(1, 16)
    def forward(self, times):
        return self.rest(torch.sin(PHASE))
x, model = 10_000 * torch.rand(64, 1), Net()
"""
OWN_LOSS = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(4, 1)
    def forward(self, inputs):
        return -torch.sigmoid(self.layers(inputs)).log().mean()
x, y, model = torch.randn(64, 4), torch.zeros(64), Net()
loss = lambda inputs, _: model(inputs)
"""
VARIATIONAL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = mlp(4, 8), mlp(8, 2, lambda _: nn.Dropout(0.5))
    def forward(self, inputs):
        mean = self.encode(inputs)
        return self.decode(nn.functional.dropout(mean + torch.randn_like(mean)))
x, model = torch.randn(64, 4), Net()
"""
COLLECTS_LOSSES = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.penalties = mlp(4), []
    def forward(self, inputs):
        self.penalties.append((output := self.layers(inputs)).float().square().mean())
        return output
x, y, model = torch.randn(64, 4), torch.zeros(64), Net()
def loss(inputs, _):
    total = model(inputs).mean() + sum(model.penalties)
    model.penalties.clear()
    return total
"""
LATE_ROW = "x = torch.randn(4000, 4)\nx[:, 0] = 1000 * x[:, 0].abs()\nx[-3, 0] = 90_000\n" + LABELS


def check(server, source, **config):
    trial = server.run(
        MLP + source + LOOP, 3, model="", options={"check_rounding": config}, **config
    )
    assert trial.rounding and not trial.failed, trial.output
    return trial


HARMLESS = {
    "resnet18": IMAGES + "model = zoo.resnet18()\n",
    "resnet50": IMAGES + "model = zoo.resnet50()\n",
    "vit": IMAGES + "model = zoo.VisionTransformer(64, 16, 4, 4, 128, 256, dropout=0.1)\n"
    "nn.init.normal_(model.heads.head.weight, std=0.02)\n",
    "gpt2": TOKENS + "config = hf.GPT2Config(vocab_size=100, n_embd=96, n_layer=4)\n"
    "model = hf.GPT2LMHeadModel(config)\n",
    "bert": TOKENS + "model = hf.BertForMaskedLM(hf.BertConfig(vocab_size=100, hidden_size=96, "
    "num_hidden_layers=4, intermediate_size=256))\n",
    "variational": VARIATIONAL + LABELS,
    "collects losses": COLLECTS_LOSSES,
    "regression": "x, y, model = torch.randn(64, 4), torch.randn(64, 1), mlp(4, 1)\n" + REGRESS,
    "batch of one": "x, model = torch.randn(1, 4), mlp(4)\n" + LABELS,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_bf16_passes_for_usual_models(server, name):
    trial = check(server, HARMLESS[name], precision="bf16")
    assert (trial.rounding["harm"], trial.rounding["float32_layers"]) == (None, [])
    assert trial.effective["precision"] == "bf16" and trial.each("one_off")[0]


CURED = {
    "places": (
        "x = torch.tensor([48.85, 2.35]) + 0.05 * torch.randn(64, 2)\n"
        "model = mlp(2, middle=nn.BatchNorm1d)\n" + LABELS,
        "0",
        "layer `0` (Linear)",
    ),
    "one column": (
        "x, model = torch.randn(64, 20), mlp(20)\nx[:, 7] = 48.85 + 0.05 * x[:, 7]\n"
        "model[1] = nn.BatchNorm1d(64)\n" + LABELS,
        "0",
        "column 7",
    ),
    "inner layer": (SINES.replace("PHASE", "self.phase(times)") + LABELS, "phase", "`rest`"),
    "targets": (
        "x, y, model = torch.randn(64, 4), 1000 + 20 * torch.randn(64, 1), mlp(4, 1)\n" + REGRESS,
        "5",
        "the targets lie",
    ),
    "own loss": (OWN_LOSS, "layers.5", "its own loss"),
}


@pytest.mark.parametrize("name", CURED)
def test_a_layer_that_is_to_blame_is_named_and_kept_in_float32(server, name):
    source, layer, words = CURED[name]
    trial = check(server, source, precision="bf16")
    assert trial.rounding["float32_layers"] == [[layer]] and words in trial.rounding["harm"]
    assert trial.ready["float32_layers"] == [layer] and trial.effective["precision"] == "bf16"


UNCURED = {
    "no layer": (SINES.replace("PHASE", "times @ self.bands") + LABELS, "`rest`"),
    "fine targets": (
        "x, y, model = torch.randn(64, 4), 1000 + torch.randn(64, 1), mlp(4, 1)\n"
        "loss = lambda inputs, targets: (model(inputs) - targets).square().mean()\n",
        "the targets lie",
    ),
}


@pytest.mark.parametrize("name", UNCURED)
def test_a_harm_that_no_layer_cures_fails(server, name):
    source, words = UNCURED[name]
    trial = check(server, source, precision="bf16")
    assert words in trial.rounding["harm"]
    assert trial.rounding["float32_layers"] == trial.ready["float32_layers"] == []


def test_the_range_of_fp16_is_checked_over_the_whole_data_set(server):
    normalised = check(server, LATE_ROW + "model = mlp(4, 2, nn.BatchNorm1d)\n", precision="fp16")
    assert normalised.rounding["float32_layers"] == [["0"]]
    assert "largest values" in normalised.rounding["harm"]
    scaled = LATE_ROW + "x[:, 0] = x[:, 0].log()\nmodel = mlp(4, 2, nn.BatchNorm1d)\n"
    assert check(server, scaled, precision="fp16").rounding["harm"] is None


def test_a_later_trial_keeps_the_layers_that_it_is_told(server):
    source = MLP + CURED["places"][0] + LOOP
    trial = server.run(source, 3, model="", options={"float32_layers": [["0"]]}, precision="bf16")
    assert trial.ready["float32_layers"] == ["0"] and trial.rounding is None


def test_the_check_leaves_the_training_as_it_is(server):
    source = MLP + VARIATIONAL + LABELS + LOOP
    plain = server.run(source, 3, model="", precision="bf16")
    checked = check(server, VARIATIONAL + LABELS, precision="bf16")
    assert plain.losses[:3] == checked.losses[:3] and len(plain.losses) >= 3


MISCOMPILED = """
import torch._dynamo
compile = torch._dynamo.optimize
torch._dynamo.optimize = lambda *_, **options: compile("aot_eager")
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(4, 8, lambda _: nn.Dropout(DROPOUT))
    def forward(self, inputs):
        output = self.layers(inputs)
        return WRONG if torch.compiler.is_compiling() else output
x, model = torch.randn(64, 4), Net()
"""


@pytest.mark.parametrize(
    ("wrong", "dropout", "words"),
    [
        ("output", 0.5, None),
        ("output.flip(0)", 0.0, "outputs"),
        ("2 * output - output.detach()", 0.0, "gradients"),
    ],
)
def test_a_compiled_model_is_compared_with_the_eager_one(server, wrong, dropout, words):
    source = MISCOMPILED.replace("WRONG", wrong).replace("DROPOUT", str(dropout)) + LABELS
    harm = check(server, source, compile=True).rounding["harm"]
    assert harm is None if words is None else words in harm


def test_a_fused_update_is_compared_with_the_plain_one(server):
    source = "x, model = torch.randn(64, 4), mlp(4)\n" + LABELS
    assert check(server, source, fused_optimizer=True).rounding["harm"] is None
    faulty = source + (
        "kernel = torch._fused_adamw_\n"
        "torch._fused_adamw_ = lambda *args, lr, **rest: kernel(*args, lr=2 * lr, **rest)\n"
    )
    assert "100% off" in check(server, faulty, fused_optimizer=True).rounding["harm"]


def test_a_model_with_a_float32_layer_is_copied_and_saved_as_usual():
    model, saved = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), io.BytesIO()
    keep_in_float32(model, "1")
    averaged = copy.deepcopy(model)
    nn.init.zeros_(averaged[1].weight)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(torch.ones(2)).dtype == torch.float32
        assert torch.equal(averaged(torch.ones(2)), averaged[1].bias)
    torch.save(model, saved)
    assert b"float32_layers" not in saved.getvalue()
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert not is_kept_in_float32(loaded[1])
    assert torch.equal(loaded(torch.ones(2)), model(torch.ones(2)))
