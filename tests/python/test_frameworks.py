"""Lightning, accelerate and the Hugging Face Trainer take every knob."""

import pytest

LIGHTNING = """
    import lightning
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
        def training_step(self, batch):
            return nn.functional.mse_loss(self.net(batch[0]), batch[1])
        def validation_step(self, batch):
            time.sleep(0.05)
            say(len(self.net(batch[0])))
        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=999, accumulate_grad_batches=2, gradient_clip_val=1.0,
        enable_progress_bar=False,
    )
    trainer.fit(Task(), DataLoader(table(), 8, shuffle=True), DataLoader(table(16), 8))
"""

ACCELERATE = """
    from accelerate import Accelerator
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
    rows = table()
    model, optimizer, loader, valid = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()),
        DataLoader(rows, 8, shuffle=True), DataLoader(rows, 8, sampler=range(16)),
    )
    while True:
        for features, target in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.mse_loss(model(features), target))
                optimizer.step()
                optimizer.zero_grad()
        for features, _ in valid:
            time.sleep(0.05)
            with torch.no_grad():
                say(len(model(features)))
"""

TRAINER = """
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
    model = BertForSequenceClassification(BertConfig(
        vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    ))
    rows = [{"input_ids": torch.randint(9, (6,)), "labels": index % 2} for index in range(64)]
    def watch(module, args, kwargs):
        if not module.training:
            say(len(kwargs["input_ids"]))
            time.sleep(0.05)
    model.register_forward_pre_hook(watch, with_kwargs=True)
    arguments = TrainingArguments(
        "out", use_cpu=True, num_train_epochs=999, gradient_accumulation_steps=2,
        eval_strategy="epoch", save_strategy="no", report_to=[], disable_tqdm=True,
    )
    Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16]).train()
"""


@pytest.fixture(scope="module", params=["lightning", "accelerate", "transformers"])
def source(request, server):
    modules, source = {
        "lightning": (["lightning"], LIGHTNING),
        "accelerate": (["accelerate"], ACCELERATE),
        "transformers": (
            ["transformers.trainer", "transformers.models.bert.modeling_bert"],
            TRAINER,
        ),
    }[request.param]
    server.preload(*modules)
    return source


def test_knobs_take_effect_and_validation_is_left_alone(run, source):
    knobs = {"num_workers": 1, "batch_size": 16, "precision": "bf16", "fused_optimizer": True}
    trial = run(source, steps=12, model="", **knobs)
    assert trial.effective.items() >= knobs.items()
    assert trial.each("samples") == [16] * 12
    assert trial.each("epoch_start") == [True, False, False, False] * 3
    assert trial.ready["loader"]["wave"] == 2
    assert set(trial.said) == {8}
    assert trial.steps[4]["paused_s"] >= 0.1
    assert len(trial.losses) >= 12


# The first update's gradients overflow in fp16, but only if the loss is scaled.
OVERFLOWING = """
    from torch.optim.optimizer import register_optimizer_step_post_hook
    def magnify(module, _inputs, output):
        if type(module) is nn.Linear and output.requires_grad and not updates:
            output.register_hook(lambda gradient: gradient * 1000)
    def count(optimizer, *_):
        updates.append(any(state["step"] > 0 for state in optimizer.state.values()))
        say({"updated": updates[-1]})
    updates = []
    nn.modules.module.register_module_forward_hook(magnify)
    register_optimizer_step_post_hook(count)
"""


def test_fp16_skips_an_update_that_overflows_and_then_trains(run, source):
    trial = run(OVERFLOWING + source, model="", precision="fp16")
    updated = [said["updated"] for said in trial.said if isinstance(said, dict)]
    assert (trial.effective["precision"], trial.failed) == ("fp16", None)
    assert (updated[0], updated[-1]) == (False, True), updated


@pytest.mark.parametrize("probe", ["loader", "model"])
def test_probes(run, source, probe):
    trial = run(source, steps=24, model="", probe=probe)
    assert (trial.each("samples"), trial.failed) == ([8] * 24, None)


def test_a_frameworks_own_habits_are_not_held_against_the_script(run, source):
    facts = run(source, steps=12, model="", inspect={"reads": True}).inspection
    assert (facts["reads"], facts["unpicklable"], facts["batched_samples"]) == ([], None, 64)
    assert facts["zeroed_gradient_bytes"] == 0
    assert facts["loading"]["samples"] > 0 and facts["shapes"]["distinct"] == 1


def test_fastai_takes_the_model_knobs_and_says_that_its_loader_cannot(run):
    source = """
        from fastai.callback.schedule import Learner
        from fastai.data.core import DataLoaders
        from fastai.data.load import DataLoader as Loader
        loaders = DataLoaders(*(Loader(list(table(count)), bs=8) for count in (64, 16)))
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
        Learner(loaders, model, loss_func=nn.functional.mse_loss).fit(999)
    """
    trial = run(source, model="", precision="bf16")
    assert (trial.effective["precision"], trial.each("samples")) == ("bf16", [8] * 20)
    assert "fastai has its own" in trial.ready["inert"]["num_workers"]


def test_validation_is_reached_early(run, source):
    trial = run(source, steps=None, model="", probe="validation")
    assert trial.each("samples")[:4] == [8] * 4
    assert trial.ready["cadence"] == {"kind": "every", "epochs": 1}
    assert sum(trial.each("duration_s")[:2]) >= 0.1
    assert (trial.findings, trial.failed) == ([], None)
