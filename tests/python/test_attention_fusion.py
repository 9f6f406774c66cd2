"""Fused attention computes what the eager function does, or leaves the call to that function."""

import contextlib

import pytest
import torch
import transformers as hf
from autotune_harness.base.monkey_patches import MonkeyPatches
from autotune_harness.rounding import attention
from autotune_harness.standalone.attention_fusion import AttentionFuser
from autotune_harness.standalone.needless_checkpoints import CheckpointSkipper
from test_fixes import waste
from test_patch import adopt  # noqa: F401
from transformers.models.gemma2 import modeling_gemma2

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**SIZES, "intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 4}
CONFIGS = {
    "bert": lambda: hf.BertConfig(**SIZES, intermediate_size=16, attention_probs_dropout_prob=0.0),
    "gpt2": lambda: hf.GPT2Config(**SIZES, attn_pdrop=0.0, scale_attn_by_inverse_layer_idx=True),
    "llama": lambda: hf.LlamaConfig(**DECODER),
    "sliding window": lambda: hf.MistralConfig(**DECODER, sliding_window=3),
    "dropout": lambda: hf.BertConfig(**SIZES, intermediate_size=16),
    "soft cap": lambda: hf.Gemma2Config(**DECODER),
}
WHOLE, RIGHT, LEFT = [1] * 6, [1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1]


@contextlib.contextmanager
def fusing(fuses=True):
    """Gives the calls of the fused kernel."""
    patches, calls = MonkeyPatches("test"), []
    patches.call_before(
        torch.nn.functional, "scaled_dot_product_attention", lambda *_: calls.append(1)
    )
    if fuses:
        AttentionFuser(patches)
    try:
        yield calls
    finally:
        patches.undo()


def build(name):
    torch.manual_seed(0)
    return hf.AutoModel.from_config(CONFIGS[name](), attn_implementation="eager").train()


def results(model, mask=WHOLE, **options):
    ids = torch.arange(12).view(2, 6)
    output = model(ids, attention_mask=torch.tensor([WHOLE, mask]), **options)
    model.zero_grad()
    (output[0].float() * torch.arange(16)).sin().sum().backward()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return [output[0], *(output.attentions or ()), *gradients]


def fused_calls(name, use=results, tolerance=1e-3):
    with fusing(False):
        eager = use(build(name))
    with fusing() as calls:
        fused = use(build(name))
    torch.testing.assert_close(fused, eager, rtol=tolerance, atol=tolerance)
    return len(calls)


@pytest.mark.parametrize("mask", [WHOLE, RIGHT], ids=["whole", "padded"])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "sliding window"])
def test_outputs_and_gradients_stay_the_same(name, mask):
    assert fused_calls(name, lambda model: results(model, mask)) == 2


def test_padding_stays_masked_under_autocast():
    def use(model):
        with torch.autocast("cpu", torch.bfloat16):
            return results(model, RIGHT)[0]

    assert fused_calls("llama", use, tolerance=0.05) == 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dropout", {}),
        ("soft cap", {}),
        ("llama", {"mask": LEFT}),
        ("bert", {"output_attentions": True}),
    ],
    ids=str,
)
def test_a_call_that_the_kernel_cannot_make_stays_eager(name, options):
    assert fused_calls(name, lambda model: results(model, **options), tolerance=0) == 0


def test_a_hook_gets_the_weights_and_their_gradients():
    def use(model):
        seen = []
        layer = model.encoder.layer[0].attention.self
        layer.register_forward_hook(lambda _, __, output: seen.append(output[1]))
        model(torch.arange(12).view(2, 6))
        torch.stack(seen).square().sum().backward()
        return [seen[0].detach(), layer.query.weight.grad]

    assert fused_calls("bert", use) == 2


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_transformers_checkpoints_are_fused_and_skipped(is_reentrant):
    def use(model):
        model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
        patches = MonkeyPatches("test")
        CheckpointSkipper(patches)
        try:
            return [results(model, RIGHT) for _ in range(3)]
        finally:
            patches.undo()

    # Only the first of three steps runs its two layers twice.
    assert fused_calls("llama", use) == 8


def test_the_check_of_rounding_finds_a_cap_that_small_scores_hide():
    layer, patches = build("soft cap").layers[0].self_attn, MonkeyPatches("test")
    inputs = (0.1 * torch.randn(2, 4, 6, 4), *(0.1 * torch.randn(2, 2, 2, 6, 4)), None)
    fuser, eager = AttentionFuser(patches), modeling_gemma2.eager_attention_forward.__wrapped__
    patches.undo()
    assert attention.harm(fuser.fused, eager, layer, inputs, {"scaling": 0.5}) is None
    capped = {"scaling": 0.5, "softcap": 50.0}
    assert "computes something else" in attention.harm(fuser.fused, eager, layer, inputs, capped)


SCRIPT = """\
import torch
from transformers import BertConfig, BertModel

sizes = dict(vocab_size=32, hidden_size=16, num_hidden_layers=1, num_attention_heads=4)
config = BertConfig(**sizes, attention_probs_dropout_prob=0.0, attn_implementation="{}")
model = BertModel(config)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for ids in torch.utils.data.DataLoader(torch.randint(32, (4000, 6)), 4):
    model(ids{})[1].square().mean().backward()
    optimizer.step()
"""


@pytest.fixture
def run(server):
    server.preload("transformers.models.bert.modeling_bert")
    return server.run


def test_the_detector_finds_eager_attention_only(run):
    def found(*words):
        return waste(run, SCRIPT.format(*words), model="").get("fused_attention")

    assert found("eager", "")["obstacle"] is None
    assert "reads" in found("eager", ", output_attentions=True")["obstacle"]
    assert found("sdpa", "") is None


def test_a_trial_checks_the_rounding(run):
    config = {"fused_attention": True}
    options = {"check_rounding": config}
    trial = run(SCRIPT.format("eager", ""), 3, model="", options=options, **config)
    assert trial.effective["fused_attention"]
    assert (trial.rounding["knob"], trial.rounding["harm"]) == ("fused_attention", None)


def test_the_patch_calls_the_fix_at_the_top(adopt):  # noqa: F811
    result = adopt(SCRIPT.format("eager", ""), fused_attention=True)
    assert result.added == ["import autotune_fixes", "autotune_fixes.fuse_attention()"]
