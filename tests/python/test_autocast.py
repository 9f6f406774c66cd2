"""`autocast_model`, which a patch calls, changes a model's arithmetic and nothing else."""

import collections
import copy
import dataclasses
import io
import types

import pytest
import torch
from autotune_harness.standalone.autocast import autocast_model
from autotune_harness.standalone.optimizer_state import match_state_layout
from torch import nn
from transformers.modeling_outputs import SequenceClassifierOutput

Pair = collections.namedtuple("Pair", "logits count")


@dataclasses.dataclass(frozen=True)
class Scores:
    logits: torch.Tensor


class Net(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.layer, self.pack = nn.Linear(4, 2), pack

    def forward(self, x):
        return self.pack(self.layer(x))


def in_bf16(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        return nn.functional.linear(x, layer.weight, layer.bias).float()


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda y: y, lambda out: out),
        (lambda y: {"a": [(1, y)]}, lambda out: out["a"][0][1]),
        (lambda y: Pair(y, 1), lambda out: out.logits),
        (lambda y: [Scores(y)], lambda out: out[0].logits),
        (lambda y: types.SimpleNamespace(logits=y), lambda out: out.logits),
        (lambda y: SequenceClassifierOutput(logits=y), lambda out: out.logits),
        (lambda y: SequenceClassifierOutput(logits=y), lambda out: out[0]),
    ],
)
def test_any_output_is_float32_in_training_and_in_validation(pack, unpack):
    model, x = Net(pack), torch.randn(3, 4)
    autocast_model(model, "cpu", torch.bfloat16)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            output = model(x)
        assert type(output) is type(pack(x))
        assert unpack(output).dtype == torch.float32
        assert torch.equal(unpack(output), in_bf16(model.layer, x))


def test_a_saved_copied_or_exported_model_is_the_plain_one():
    model, x, file = nn.Sequential(nn.Linear(4, 2)), torch.randn(3, 4), io.BytesIO()
    keys, plain = list(model.state_dict()), model(x)
    for _ in range(2):
        autocast_model(model, "cpu", torch.bfloat16)
    torch.save(model, file)
    assert list(model.state_dict()) == keys and b"autocast" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    exports = (
        torch.jit.script(model),
        torch.jit.trace(model, x, check_trace=False),
        torch.export.export(model, (x,)).module(),
    )
    assert all(torch.equal(each(x), plain) for each in (loaded, copy.deepcopy(model), *exports))
    assert torch.equal(model(x), in_bf16(model[0], x))


def test_a_compiled_model_stays_compiled():
    model, x, graphs = Net(torch.relu), torch.randn(3, 4), []
    model.compile(backend=lambda graph, _inputs: graphs.append(graph) or graph)
    autocast_model(model, "cpu", torch.bfloat16)
    assert torch.equal(model(x), in_bf16(model.layer, x).relu()) and len(graphs) == 1


def test_a_compiled_copy_of_the_model_has_one_graph():
    model, x, graphs = nn.Sequential(nn.Linear(4, 2)), torch.randn(3, 4), []
    compiled = torch.compile(model, backend=lambda graph, _inputs: graphs.append(graph) or graph)
    for each in (model, compiled):
        autocast_model(each, "cpu", torch.bfloat16)
    assert torch.equal(compiled(x), in_bf16(model[0], x)) and len(graphs) == 1


def test_a_fused_optimizer_resumes_from_state_in_another_layout():
    def step(model, optimizer):
        model.weight.grad = model.weight.detach() * 2
        optimizer.step()

    plain = nn.Conv2d(2, 2, 3, bias=False)
    first = torch.optim.Adam(plain.parameters(), fused=True)
    step(plain, first)
    converted = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    second = torch.optim.Adam(converted.parameters(), fused=True)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    match_state_layout(second)
    step(plain, first)
    step(converted, second)
    torch.testing.assert_close(converted.weight, plain.weight)
