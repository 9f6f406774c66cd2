"""The fixes for gradient accumulation are detected, tried and written for each kind of loop."""

import pytest
from driver import PROOF
from test_fixes import waste
from test_patch import adopt, script  # noqa: F401

NETWORK = "nn.Sequential(nn.Linear(4, 8), {middle}, nn.Linear(8, 1))"
PLAIN = """
    model = {network}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(table(), 2)
    while True:
        for step, (x, y) in enumerate(loader, 1):
            nn.functional.mse_loss(model(x), y).backward()
            if step % {passes} == 0:
                optimizer.step()
                optimizer.zero_grad()
"""
LIGHTNING = """
    import lightning
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = {network}
        def forward(self, x):
            return self.net(x)
        def training_step(self, batch):
            self.log("loss", loss := nn.functional.mse_loss(self(batch[0]), batch[1]))
            return loss
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)
    lightning.Trainer(
        accelerator="cpu", max_epochs=999, accumulate_grad_batches={passes}, gradient_clip_val=1.0,
        enable_progress_bar=False, logger=False, enable_checkpointing=False,
    ).fit(Task(), DataLoader(table(), 2))
"""
ACCELERATE = """
    from accelerate import Accelerator
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps={passes})
    model = {network}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(table(), 2))
    while True:
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.mse_loss(model(x), y))
                optimizer.step()
                optimizer.zero_grad()
"""
TRAINER = """
    import transformers
    config = transformers.GPT2Config(
        vocab_size=16, n_positions=16, n_embd=16, n_layer=1, n_head=2, use_cache=True,
        attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0,
    )
    def pad(rows):
        tokens = nn.utils.rnn.pad_sequence(rows, True, 15)
        labels = tokens.masked_fill(tokens == 15, -100)
        return dict(input_ids=tokens, labels=labels, attention_mask=(tokens != 15).long())
    settings = transformers.TrainingArguments(
        "out", per_device_train_batch_size=2, gradient_accumulation_steps={passes}, use_cpu=True,
        learning_rate=0.01, num_train_epochs=999, save_strategy="no", disable_tqdm=True,
    )
    rows = [torch.randint(15, (3 + number % 9,)) for number in range(64)]
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, settings, pad, rows).train()
"""
LOOPS = {"plain": PLAIN, "lightning": LIGHTNING, "accelerate": ACCELERATE, "trainer": TRAINER}
# Says the rows of each call of a layer.
ROWS = """
torch.manual_seed(0)
def noting(forward):
    return lambda layer, x: (say(len(x)), forward(layer, x))[1]
nn.LayerNorm.forward = noting(nn.LayerNorm.forward)
"""


def source(loop, passes=4, middle="nn.LayerNorm(8)"):
    return LOOPS[loop].format(network=NETWORK.format(middle=middle), passes=passes)


@pytest.mark.parametrize("loop", LOOPS)
def test_small_micro_batches_are_found_and_merged_with_the_same_losses(run, server, loop):
    server.preload(
        "lightning", "accelerate", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2"
    )
    plain = run(source(loop), model=ROWS, steps=40, inspect={}, num_workers=0)
    found = {each["kind"]: each["detail"] for each in plain.inspection["waste"]}
    assert found == {"merge_micro_batches": "4 micro-batches of 2 samples"}
    merged = run(source(loop), model=ROWS, steps=40, merge_micro_batches=True, num_workers=0)
    assert merged.effective["merge_micro_batches"] and "is off" not in merged.output
    assert merged.said[-3:].count(8) >= 1 and merged.each("samples") == [2] * 40
    assert merged.losses[:16] == pytest.approx(plain.losses[:16], rel=1e-3)


@pytest.mark.parametrize(
    "options", [{"passes": 1}, {"middle": "nn.BatchNorm1d(8)"}], ids=["one pass", "BatchNorm"]
)
def test_nothing_is_found_where_nothing_can_be_merged(run, options):
    assert "merge_micro_batches" not in waste(run, source("plain", **options), model="")


def test_a_block_after_one_that_has_merged_is_as_before(server):
    with server.blocks(source("plain"), model=ROWS) as process:
        before, merged, after = (
            process.block(**each) for each in ({}, {"merge_micro_batches": True}, {})
        )
    assert 8 in merged.said and set(after.said) == {2}
    assert merged.losses[:16] == pytest.approx(before.losses[:16], rel=1e-3)
    assert after.losses[:16] == before.losses[:16]


def test_both_sides_of_the_proof_see_the_same_batches_and_passes(server):
    text = source("plain").replace("while True", "for _ in range(4)")
    span = {"warm_up": 4, "lap": 4, "laps": 2, "batches": 12}
    plan = {"training": span, "short_epoch": 4}
    plain = server.side(text, plan, model=ROWS)
    options = {"proof": {**PROOF, **plan}}
    trial = server.run(text, None, model=ROWS, options=options, merge_micro_batches=True)
    assert trial.said.count(8) >= 4 and "is off" not in trial.output
    for name in ("steps", "batches", "recipe", "learning_rates"):
        assert trial.side[name] == plain[name]


@pytest.mark.parametrize(
    ("knob", "line"),
    [
        ("merge_micro_batches", "autotune_fixes.merge_micro_batches(model)"),
        ("ddp_no_sync", "autotune_fixes.exchange_once_per_update()"),
    ],
)
def test_the_patch_is_one_line(adopt, knob, line):  # noqa: F811
    assert adopt(script(), **{knob: True}).added == ["import autotune_fixes", line]
