"""A script's flag is changed only if all that its value reaches sets the knob, or only reports."""

import textwrap

import pytest
from autotune_harness.knobs.precision.own_autocast import SET_BY
from autotune_harness.patch.editor import Editor
from autotune_harness.patch.settings import Wanted
from autotune_harness.patch.tracing import Lookup
from autotune_harness.protocol.layout import checksum
from autotune_harness.protocol.patch import PatchRequest

HARMLESS = [
    "with torch.autocast('cpu', enabled=args.amp): step()",
    "print(f'amp: {args.amp}'); logger.info('%s', args.amp); assert not args.amp or cuda",
    "wandb.init(config={'mixed': args.amp})",
    "region = torch.autocast('cpu') if args.amp else contextlib.nullcontext()\nwith region: step()",
    "on = args.amp and torch.cuda.is_available()\nscaler = torch.amp.GradScaler(enabled=on)",
    """
    if args.amp:
        with torch.autocast('cpu'):
            loss = model(x)
        scaler.scale(loss).backward()
        scaler.unscale_(opt)
        scaler.step(opt)
        scaler.update()
    else:
        loss = model(x)
        loss.backward()
        opt.step()
    """,
    """
    def train(model, scaler=None):
        with torch.autocast('cuda', enabled=scaler is not None): loss = model(x)
        if scaler is not None:
            scaler.scale(loss).backward()
            if clip:
                scaler.unscale_(opt)
                clip_grad_norm_(weights, clip)
        else:
            loss.backward()
            if clip:
                clip_grad_norm_(weights, clip)
    scaler = torch.amp.GradScaler() if args.amp else None
    train(model, scaler)
    if scaler: saved['scaler'] = scaler.state_dict()
    """,
    """
    class Loop:
        def __init__(self, half): self.half = half
        def step(self):
            with torch.autocast('cpu', enabled=self.half): pass
    Loop(args.amp)
    """,
    "if args.amp: kind = torch.bfloat16\nelse: kind = torch.float32\ntorch.autocast('cpu', kind)",
    """
    def train(amp):
        run.config.update(dict(amp=amp))
        torch.autocast('cpu', enabled=amp)
    train(amp=args.amp)
    """,
    "on, rate = args.amp, 0.1\ntorch.autocast('cpu', enabled=on); SGD(weights, rate)",
    "on = args.amp\ntorch.autocast('cpu', enabled=on)\ndef other(on): seed(on)",
]
HARMFUL = [
    "opt = SGD(weights, lr=1e-2 if args.amp else 1e-3)",
    "size = 16 * (1 + args.amp)\nloader = DataLoader(data, size)",
    "if args.amp: args.lr *= 2",
    "if args.amp: args.lr = 2",
    "if args.amp: pass\nelse: model.double()",
    "if not args.amp: scaler = None\nelse: rate = 2\nSGD(weights, rate)",
    "options = dict(lr=2 if args.amp else 1)\nSGD(weights, **options)",
    "options = {'nesterov': args.amp}\nSGD(weights, **options)",
    "group['lr'] = 2 if args.amp else 1",
    "def setup_amp(on):\n    if on: model.half()\nsetup_amp(args.amp)",
    "def rate(): return 2 if args.amp else 1\nSGD(weights, rate())",
    "def train(amp, **rest): seed(amp)\ntrain(**vars(args))",
    "def train(**options): seed(options['fast'])\ntrain(fast=args.amp)",
    "seed(getattr(args, 'amp', False))",
    "args.amp and seed(1)",
    "torch.save(model, f'model-{args.amp}.pt')",
    "loss = torch.log(loss + args.amp)\nloss.backward()",
    "for _ in range(1 + args.amp): step()",
    "class Drop(nn.Dropout):\n    def __init__(self): self.p = 0.1 * args.amp",
    "if args.amp:\n    with torch.autocast('cpu'): loss = model(x)\nelse: loss = model(2 * x)",
    "if args.amp:\n    scaler.step(opt)\nelse:\n    clip_grad_norm_(weights, 1)\n    opt.step()",
    "def finish():\n    import late\n    late.run(args)",
]


def changes_flag(folder, code, path=("amp",), other_path=("other",)):
    (folder / "train.py").write_text(textwrap.dedent(code))
    (folder / "late.py").write_text("def run(args): seed(args.amp)")
    options = [
        {"path": list(each), "value": False, "syntax": "switch", "names": [f"--{each[0]}"]}
        for each in (path, other_path)
    ]
    layout = {
        name: []
        for name in ("loader", "other_loaders", "models", "optimizers", "backwards", "updates")
    }
    layout |= {
        "python": "",
        "main_file": "train.py",
        "arguments": (0, checksum([])),
        "options": options,
        "fixes": {},
    }
    command = ["python", "train.py"]
    fields = dict.fromkeys(PatchRequest.__dataclass_fields__)
    fields |= {
        "folder": str(folder),
        "command": command,
        "started_as": command,
        "sources": ["train.py"],
        "layout": layout,
    }
    return Editor(PatchRequest(**fields)).set_setting(
        [Lookup(path)], Wanted(True, False, set_by=SET_BY)
    )


@pytest.mark.parametrize("code", HARMLESS)
def test_a_flag_that_only_sets_the_knob_is_used(tmp_path, code):
    assert changes_flag(tmp_path, code)


@pytest.mark.parametrize("code", HARMFUL)
def test_a_flag_that_reaches_anything_else_is_left_alone(tmp_path, code):
    assert not changes_flag(tmp_path, code)


def test_a_key_of_the_same_name_in_another_group_is_another_setting(tmp_path):
    paths = ("train", "amp"), ("export", "amp")
    assert changes_flag(tmp_path, "export(config.export.amp)", *paths)
    assert not changes_flag(tmp_path, "export(config.train.amp)", *paths)
