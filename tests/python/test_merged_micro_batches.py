"""Merging micro-batches gives a script its own updates and losses, or turns itself off."""

import copy
import gc
import pickle
import random
import weakref
from dataclasses import dataclass

import pytest
import torch
from autotune_harness.standalone import merge_check
from autotune_harness.standalone.merged_micro_batches import (
    MICRO_BATCH_MERGERS,
    merge_micro_batches,
)
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

PASSES = 4


class Probe(nn.Linear):
    """Notes the rows of each call that the script's backward passes go through."""

    rows = []  # noqa: RUF012

    def forward(self, x):
        output, rows = super().forward(x), len(x)
        if output.requires_grad:
            output.register_hook(
                lambda _: Probe.rows.append(rows) if torch.autograd._is_checkpoint_valid() else None
            )
        return output


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.first, self.last = Probe(6, 16), nn.Linear(16, 3)
        self.middle = middle or nn.Tanh()

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Does(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def forward(self, x):
        return self.action(self, x)


def table(count=48, shape=(6,)):
    seed = torch.Generator().manual_seed(1)
    return TensorDataset(torch.randn(count, *shape, generator=seed), torch.arange(count) % 3)


def mean_loss(model, batch, _step):
    return functional.cross_entropy(model(batch[0]), batch[1])


def loop(loss_of=mean_loss, loader=None, after=None, flushes=True, stops_at=None):
    """A script, which takes a model and an optimizer and gives what it has logged."""

    def script(model, optimizer):
        batches, logged, step = loader() if loader else DataLoader(table(), 2), [], 0
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
        for _ in range(2):
            for number, batch in enumerate(batches, 1):
                step += 1
                loss = loss_of(model, batch, step)
                if loss is not None and loss.isfinite():
                    (loss / PASSES).backward()
                    logged.append(loss.item())
                if after:
                    logged.append(after(model, step) or 0.0)
                is_last = number in (len(batches), stops_at)
                if number % PASSES == 0 or (flushes and is_last):
                    logged.append(float(nn.utils.clip_grad_norm_(model.parameters(), 0.5)))
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
                if is_last:
                    break
        return logged

    return script


@dataclass
class Outcome:
    # The most rows in one backward pass, and why merging is off.
    rows: int
    why_off: str


def trained(build, script, merges):
    torch.manual_seed(0)
    random.seed(0)
    model, Probe.rows = build(), []
    if merges:
        merge_micro_batches(model)
    try:
        logged = script(model, torch.optim.SGD(model.parameters(), lr=0.1))
    finally:
        if merger := MICRO_BATCH_MERGERS.pop(model):
            merger.stop()
    return model.state_dict(), logged, Outcome(max(Probe.rows), merger and merger.why_off)


def compared(script, build=Net):
    """What merging did, once its weights and logs have been found to be the script's own."""
    *own, _ = trained(build, script, False)
    *merged, outcome = trained(build, script, True)
    torch.testing.assert_close(merged, own, rtol=1e-4, atol=1e-5)
    assert "grad" not in vars(nn.Parameter)
    return outcome


def contrastive(model, batch, _step):
    codes = functional.normalize(model(batch[0]))
    return (codes @ codes.T).logsumexp(1).mean()


def in_place(model, batch, _step):
    return functional.cross_entropy(model(batch[0]).div_(2), batch[1])


def two_backward_passes(model, batch, _step):
    scores = model(batch[0])
    scores.square().mean().backward(retain_graph=True)
    return functional.cross_entropy(scores, batch[1])


def own_gradients(model, batch, step):
    loss = mean_loss(model, batch, step)
    if step in (18, 32):
        return loss * torch.autograd.grad(loss, model.first.weight, retain_graph=True)[0].norm()
    if step in (22, 36):
        loss.backward(inputs=[model.first.weight], retain_graph=True)
    return loss


def zeroes_after_forward(model, batch, step):
    loss = mean_loss(model, batch, step)
    if step % PASSES == 1:
        model.zero_grad()
    return loss


def reads_late(model, step):
    return float(model.first.weight.grad.norm()) if step in (18, 31) else None


def validates_with_other_weights(model, step):
    if step != 18:
        return None
    own = copy.deepcopy(model.state_dict())
    model.load_state_dict({name: each / 2 for name, each in own.items()})
    with torch.no_grad():
        score = model(torch.ones(1, 6)).sum()
    model.load_state_dict(own)
    return float(score)


def with_nan():
    data = table()
    data.tensors[0][21] = float("nan")
    return DataLoader(data, 2)


def pictures():
    return DataLoader(
        TensorDataset(table(48, (2, 3)).tensors[0].mul(50).abs().byte(), table().tensors[1]), 2
    )


def in_chunks(model, optimizer):
    for x, y in DataLoader(table(46), 8):
        for part, labels in zip(x.split(2), y.split(2)):
            functional.cross_entropy(model(part), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return []


def reading_ahead(model, optimizer):
    batches = iter(DataLoader(table(), 2))
    for _ in range(6):
        for batch in [next(batches) for _ in range(PASSES)]:
            mean_loss(model, batch, 0).backward()
        optimizer.step()
        optimizer.zero_grad()
    return []


WEIGHTS = torch.tensor([1.0, 5.0, 0.2])
MERGED = {
    "plain": loop(),
    "short last update and batch": loop(loader=lambda: DataLoader(table(43), 2)),
    "passes left over": loop(loader=lambda: DataLoader(table(44), 2), flushes=False),
    "break": loop(stops_at=18),
    "shuffled": loop(loader=lambda: DataLoader(table(), 2, shuffle=True)),
    "persistent workers": loop(
        loader=lambda: DataLoader(table(), 2, num_workers=1, persistent_workers=True), stops_at=18
    ),
    "class weights": loop(lambda m, b, _: functional.cross_entropy(m(b[0]), b[1], WEIGHTS)),
    "contrastive loss": loop(contrastive),
    "loss by step": loop(lambda m, b, step: mean_loss(m, b, step) * (step % 3)),
    "output changed in place": loop(in_place),
    "two backward passes": loop(two_backward_passes),
    "gradients by autograd.grad": loop(own_gradients),
    "zero_grad after the forward pass": loop(zeroes_after_forward),
    "late read of a gradient": loop(after=reads_late),
    "other weights swapped in": loop(after=validates_with_other_weights),
    "NaN is skipped": loop(loader=with_nan),
    "a batch is skipped": loop(lambda m, b, s: None if s == 18 else mean_loss(m, b, s)),
    "late change of inputs": loop(
        lambda m, b, s: mean_loss(m, (b[0].mul_(1 + (s == 19)), b[1]), s)
    ),
    "bytes": loop(lambda m, b, s: mean_loss(m, (b[0].float().flatten(1) / 255, b[1]), s), pictures),
    "columns": loop(
        lambda m, b, s: mean_loss(m, (b[0][:, :-1], b[1]), s),
        lambda: DataLoader(table(48, (7,)), 2),
    ),
    "chunks": in_chunks,
    "reading ahead": reading_ahead,
}


@pytest.mark.parametrize("case", MERGED)
def test_a_script_has_its_own_updates_and_logs(case):
    assert compared(MERGED[case]) == Outcome(2 * PASSES, "")


def keeps_a_loss(module, x):
    module.extra = x.square().mean()
    return x


def mixes_in_training(module, x):
    return x + x.roll(1, 0) * 0.01 if module.training else x


def scales_gradient(_, x):
    return x.detach() + (x - x.detach()) / len(x)


REFUSED = {
    "BatchNorm": (lambda: nn.BatchNorm1d(16), "micro-batch"),
    "BatchNorm without buffers": (lambda: nn.BatchNorm1d(16, track_running_stats=False), "Batch"),
    "own mean": (lambda: Does(lambda _, x: x - x.mean(0)), "rest of its batch"),
    "slight mixing": (lambda: Does(mixes_in_training), "rest of its batch"),
    "position": (lambda: Does(lambda _, x: x + torch.arange(len(x))[:, None]), "rest of its"),
    "gradient by batch size": (lambda: Does(scales_gradient), "gradient depends"),
    "kept loss": (lambda: Does(keeps_a_loss), "change between"),
    "one draw": (lambda: Does(lambda _, x: x * (1 + (torch.rand(()) < 0.01))), "random"),
    "Python's draw": (lambda: Does(lambda _, x: x * (1 + (random.random() < 0.01))), "random"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_model_that_couples_samples_is_left_alone(case, capsys):
    middle, why = REFUSED[case]
    outcome = compared(loop(), lambda: Net(middle()))
    assert outcome.rows == 2 and why in outcome.why_off
    assert capsys.readouterr().err.count("merging micro-batches is off") == 1


def test_a_model_that_begins_to_couple_samples_is_left_alone_from_then_on():
    def build():
        return Net(Does(lambda module, x: x - x.mean(0) if hasattr(module, "centres") else x))

    def switch(model, step):
        if step == 18:
            model.middle.centres = True

    outcome = compared(loop(after=switch), build)
    assert outcome.rows == 2 * PASSES and "rest of its batch" in outcome.why_off


def reused_buffer():
    buffer = torch.empty(2, 6)
    return DataLoader(
        table(),
        2,
        collate_fn=lambda rows: (
            torch.stack([x for x, _ in rows], out=buffer),
            torch.stack([y for _, y in rows]),
        ),
    )


def clamps(model, _step):
    with torch.no_grad():
        model.first.weight.mul_(0.99)


UNFORESEEN = {
    "clips in each pass": loop(
        after=lambda m, _: float(nn.utils.clip_grad_norm_(m.parameters(), 0.1))
    ),
    "writes weights in each pass": loop(after=clamps),
    "augments": loop(lambda m, b, s: mean_loss(m, (b[0] + torch.randn(2, 6), b[1]), s)),
    "reuses a buffer": loop(loader=reused_buffer),
    "calls twice": loop(lambda m, b, s: mean_loss(m, b, s) + m(-b[0]).mean()),
}


@pytest.mark.parametrize("case", UNFORESEEN)
def test_merging_ends_where_the_calls_cannot_be_foreseen(case):
    assert compared(UNFORESEEN[case]).why_off


def test_hooks_see_each_micro_batch():
    def build():
        model = Net()
        model.first.weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        return model

    assert compared(loop(), build).rows == 2


class Text(nn.Module):
    def __init__(self, masks, dropout=0.0):
        super().__init__()
        self.embed, self.probe, self.masks = nn.Embedding(20, 8), Probe(8, 20), masks
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)

    def forward(self, tokens):
        hidden = self.layer(
            self.embed(tokens), src_key_padding_mask=tokens == 0 if self.masks else None
        )
        return {"scores": self.probe(hidden), "hidden": (hidden, None)}


class WithLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = Text(True), nn.Linear(20, 20)

    def forward(self, tokens):
        scores = self.head(self.body(tokens)["scores"])
        return functional.cross_entropy(scores.transpose(1, 2), tokens, ignore_index=0)


def sentences():
    rows = [torch.arange(3 + 7 * number % 11) + 1 for number in range(48)]
    return DataLoader(rows, 2, collate_fn=lambda some: nn.utils.rnn.pad_sequence(some, True))


def token_loss(model, tokens, _step):
    return functional.cross_entropy(
        model(tokens)["scores"].view(-1, 20), tokens.view(-1), ignore_index=0
    )


def test_unequal_lengths_are_merged_only_where_padding_changes_nothing():
    assert compared(loop(token_loss, sentences), lambda: Text(True)) == Outcome(2 * PASSES, "")
    assert "padding" in compared(loop(token_loss, sentences), lambda: Text(False)).why_off


def test_a_model_that_returns_its_loss_has_its_body_merged():
    assert compared(loop(lambda m, b, _: m(b), sentences), WithLoss) == Outcome(2 * PASSES, "")


def noise_for_each_sample(_, x):
    return x * x.new_empty(len(x), 1).bernoulli_(0.9) + torch.randn_like(x)


def test_dropout_and_noise_for_each_sample_are_no_obstacle():
    with_dropout = trained(lambda: Text(True, 0.3), loop(token_loss, sentences), True)
    with_noise = trained(lambda: Net(Does(noise_for_each_sample)), loop(), True)
    assert with_dropout[2] == with_noise[2] == Outcome(2 * PASSES, "")


@pytest.mark.parametrize(("free_bytes", "rows"), [(1200, 4), (500, 2)])
def test_fewer_are_merged_where_memory_is_short(monkeypatch, free_bytes, rows):
    memory = merge_check.host_memory()._replace(free_bytes=free_bytes)
    monkeypatch.setattr(merge_check, "host_memory", lambda: memory)
    assert compared(loop()).rows == rows


def test_a_loaders_error_comes_after_the_same_batches():
    class Failing(TensorDataset):
        def __getitem__(self, index):
            if index == 20:
                raise OSError("unreadable")
            return super().__getitem__(index)

    def script(model, optimizer):
        steps = []
        with pytest.raises(OSError, match="unreadable"):
            loader = lambda: DataLoader(Failing(*table().tensors), 2)  # noqa: E731
            loop(loader=loader, after=lambda _, step: steps.append(step))(model, optimizer)
        return steps

    assert compared(script).rows == 2 * PASSES


def test_the_model_is_saved_copied_and_freed_as_before():
    model = merge_micro_batches(Net())
    loop()(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert vars(other).keys() == vars(Net()).keys()
    weight = weakref.ref(model.first.weight)
    del model
    gc.collect()
    assert weight() is None and "__call__" not in vars(Net)
