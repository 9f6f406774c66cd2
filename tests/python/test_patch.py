"""A winner becomes the command and the edits that a user would write, and those have its effect."""

import contextlib
import difflib
import json
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from autotune_harness.modes.write_patch import propose
from autotune_harness.patch.cells import NotebookSource
from autotune_harness.patch.config_files import ConfigFile
from autotune_harness.patch.source import Source
from autotune_harness.patch.text import Unsafe
from autotune_harness.protocol.patch import PatchRequest
from driver import SAME_WORKERS

SCRIPT = """\
import argparse, gc, sys, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

data = TensorDataset(torch.randn(64, 4), torch.rand(64, 1))
{setup}
model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())
opt = torch.optim.Adam(model.parameters())
if __name__ == "__main__":
    for epoch in range(1000):
        for x, y in loader:
{step}
"""
AUTOCAST = 'autotune_fixes.autocast_model(model, "cpu", torch.bfloat16)'
LOADER = "loader = DataLoader(data, 8)"
STEP = """
loss = nn.functional.binary_cross_entropy(model(x), y)
opt.zero_grad()
loss.backward()
opt.step()
"""
# The scripts run as forks of one launch, which had no arguments.
ARGUMENTS = """
import sys
from autotune_harness.frameworks import command_line
sys.argv[1:] = command_line.arguments[:] = {words!r}
# As for `python train.py`. Tracing shows that the model is compiled, and takes no C++ compiler.
sys.path.insert(0, os.getcwd())
import torch._dynamo
torch._dynamo.config.debug_backend_override = ">=0:eager"
import runpy
runpy.run_path({path!r}, run_name="__main__")
"""


def script(setup=LOADER, step=STEP):
    step = textwrap.indent(textwrap.dedent(step).strip(), " " * 12)
    return SCRIPT.format(setup=textwrap.dedent(setup).strip(), step=step)


def with_options(options, rest):
    lines = [f"parser.add_argument({each})" for each in options]
    parsing = ["parser = argparse.ArgumentParser()", *lines, "args = parser.parse_args()"]
    return "\n".join([*parsing, textwrap.dedent(rest)])


# What a patch adds where it gives a loader its first workers, and makes them persistent.
GUARDED = ["import autotune_fixes", "autotune_fixes.guard_workers(between_steps=True)"]


@dataclass
class Result:
    words: str
    added: list
    removed: list
    left_out: dict


@pytest.fixture
def adopt(run, tmp_path):
    """Also runs the result, and checks its settings and its first losses."""

    def launch(words):
        source = ARGUMENTS.format(words=words, path=str(tmp_path / "train.py"))
        source = f"import os, sys; os.chdir({str(tmp_path)!r}); sys.path.append('')\n{source}"
        trial = run(source, steps=6, prelude="", model="", inspect={"waits_for_data": True})
        assert trial.inspection, trial.output
        return trial

    def adopt(text, words="", files=(), job=(), read_back=True, **settings):
        files = {"train.py": text, **dict(files)}
        for name, content in files.items():
            (tmp_path / name).write_text(textwrap.dedent(content))
        command = ["python", "train.py", *shlex.split(words)]
        before = launch(command[2:])
        layout = {**before.inspection["layout"], "main_file": str(tmp_path / "train.py")}
        fields = {"in_source": [], "validation": {}, "validation_stacks": [], "device": "cpu"}
        fields |= {"validation_must_stay": False, "layout": layout}
        fields |= {"settings": settings, "own": before.effective, "sources": list(files)}
        fields |= {"folder": str(tmp_path), "command": command, "started_as": command}
        starts = before.effective.get("num_workers") == 0 and bool(settings.get("num_workers"))
        fields["workers"] = SAME_WORKERS | {"starts": starts}
        proposal = propose(PatchRequest(**{**fields, **dict(job)}))
        diff = []
        for file in proposal["files"]:
            (tmp_path / file["path"]).write_bytes(file["after"].encode("latin-1"))
            if file["before"] is not None:
                diff += difflib.ndiff(file["before"].splitlines(), file["after"].splitlines())
        written = settings.keys() - proposal["left_out"].keys()
        if written and read_back:
            after = launch(proposal["command"][2:])
            for name in written:
                assert after.effective[name] == settings[name], diff
            if "batch_size" not in settings:
                assert after.losses[:3] == pytest.approx(before.losses[:3], rel=0.05)
        added, removed = (
            [d[2:].strip() for d in diff if d[0] == m and d[2:].strip()] for m in "+-"
        )
        return Result(shlex.join(proposal["command"][2:]), added, removed, proposal["left_out"])

    return adopt


FAR_FROM_THE_LOADER = with_options(
    ["'-j', '--procs', type=int, default=0", "'--workers', type=int, default=0", "'--tag'"],
    """
    class Data:
        def __init__(self, count): self.count = count
        def loader(self): return DataLoader(data, 8, num_workers=min(self.count, 64))
    def build(options): return Data(options.procs).loader()
    loader = build(args)
    """,
)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "--procs 2"),
        ("--tag 'a \"b\"' --procs 1 --workers 1", "--tag 'a \"b\"' --procs 2 --workers 1"),
        ("--tag=x", "--tag=x --procs=2"),
        ("-j1", "-j2"),
    ],
)
def test_a_flag_is_found_by_its_value_and_not_by_its_name(adopt, given, expected):
    result = adopt(script(FAR_FROM_THE_LOADER), given, num_workers=2)
    assert (result.words, result.added) == (expected, [])


def test_a_flag_of_the_main_parser_comes_before_the_subcommand(adopt):
    setup = with_options(
        ["'--n', type=int, default=0"], "loader = DataLoader(data, 8, num_workers=args.n)"
    )
    setup = setup.replace("args = ", "parser.add_subparsers().add_parser('fit')\nargs = ")
    assert adopt(script(setup), "fit", num_workers=1).words == "--n 1 fit"


@pytest.mark.parametrize(
    "setup",
    [
        """
        import click
        @click.command()
        @click.option("--readers", default=0)
        @click.option("--pin/--no-pin", default=False)
        def build(readers, pin):
            return DataLoader(data, 8, num_workers=readers, persistent_workers=pin)
        loader = build(standalone_mode=False)
        """,
        """
        import typer
        app = typer.Typer()
        @app.command()
        def build(readers: int = 0, pin: bool = False):
            return DataLoader(data, 8, num_workers=readers, persistent_workers=pin)
        loader = app(standalone_mode=False)
        """,
    ],
    ids=["click", "typer"],
)
def test_options_of_click_and_typer(adopt, setup):
    result = adopt(script(setup), num_workers=1, persistent_workers=True)
    assert (result.words, result.added) == ("--readers 1 --pin", GUARDED)


def test_a_script_that_assigns_its_arguments_to_its_variables(adopt):
    setup = """
        readers = 0
        for word in sys.argv[1:]:
            key, value = word[2:].split("=")
            globals()[key] = int(value)
        loader = DataLoader(data, 8, num_workers=readers)
    """
    assert adopt(script(setup), num_workers=1).words == "--readers=1"


@pytest.mark.parametrize(
    ("name", "read", "content", "line"),
    [
        (
            "c.yaml",
            "yaml.safe_load",
            "val:\n  jobs: 0\ntrain:\n  jobs: 0  # few\n",
            "jobs: 1  # few",
        ),
        ("c.toml", "tomllib.load", "[val]\njobs = 0\n[train]\njobs = 0\n", "jobs = 1"),
    ],
)
def test_the_key_in_a_configuration_file(adopt, tmp_path, name, read, content, line):
    setup = f"""
        import tomllib, yaml
        part = {read}(open("{name}", "rb"))["train"]
        loader = DataLoader(data, 8, num_workers=part["jobs"])
    """
    assert adopt(script(setup), files={name: content}, num_workers=1).added == [line]


@pytest.mark.parametrize(
    ("name", "content", "value", "is_read"),
    [
        ("c.json", '{\n "runs": [{\n  "jobs": 0\n }]\n}', 2, True),
        ("c.json", '{\n "jobs": null\n}', "bf16", False),
        ("c.json", '{\n // few\n "jobs": 0\n}', 2, True),
        ("c.toml", 'usage = """\njobs = 0\n"""\n', 2, False),
        ("c.ini", "[DEFAULT]\nJobs = no # few\n[train]\n", True, True),
        ("c.ini", "[train]\nusage =\n  jobs = 0\n", 2, False),
    ],
)
def test_the_formats_own_parser_checks_an_edit(tmp_path, name, content, value, is_read):
    (tmp_path / name).write_text(content)
    file = ConfigFile(str(tmp_path / name))
    (entry,) = file.entries
    entry.set(value)
    with contextlib.nullcontext() if is_read else pytest.raises(Unsafe):
        file.check()
    assert file.edited() != content


def test_options_of_workers_still_let_the_script_run_without_any(adopt):
    setup = with_options(
        ["'--n', type=int, default=0"], "loader = DataLoader(data, 8, num_workers=args.n)"
    )
    result = adopt(script(setup), num_workers=1, persistent_workers=True, prefetch_factor=4)
    options = "prefetch_factor=4 if args.n else None, persistent_workers=args.n > 0"
    assert result.added == [
        *GUARDED,
        f"loader = DataLoader(data, 8, num_workers=args.n, {options})",
    ]


@pytest.mark.parametrize(
    ("setup", "added"),
    [
        ("WORKERS = 0\nloader = DataLoader(data, 8, num_workers=WORKERS)", "WORKERS = 1"),
        (
            "N = 0\ntorch.manual_seed(N)\nloader = DataLoader(data, 8, num_workers=N)",
            "num_workers=1)",
        ),
        ("loader = DataLoader(\n    data,\n    8,  # small\n)", "num_workers=1,"),
        (
            "more = {'num_workers': 0}\nloader = DataLoader(data, **more)",
            '{**more, "num_workers": 1}',
        ),
        (
            "from torch.utils.data import DataLoader as D\nloader = D(data)",
            "D(data, num_workers=1)",
        ),
        (
            "loader = DataLoader(data, 2) if not data else DataLoader(data, 8)",
            "DataLoader(data, 2) if not data else DataLoader(data, 8, num_workers=1)",
        ),
        (
            "valid, loader = DataLoader(data, 2), DataLoader(data, 8)",
            "DataLoader(data, 2), DataLoader(data, 8, num_workers=1)",
        ),
    ],
)
def test_the_source_is_edited_where_there_is_no_setting(adopt, setup, added):
    (line,) = adopt(script(setup), num_workers=1).added
    assert added in line


def test_going_without_workers_drops_the_options_that_need_them(adopt):
    setup = "loader = DataLoader(data, num_workers=1, persistent_workers=True, prefetch_factor=4)"
    (line,) = adopt(script(setup), num_workers=0).added
    assert line.endswith("num_workers=0, persistent_workers=False, prefetch_factor=None)")


def test_a_loader_that_shares_the_workers_flag_loses_those_options_too(adopt):
    built = "{} = DataLoader(data, 8, num_workers=args.n, persistent_workers=True)\n"
    setup = with_options(
        ["'--n', type=int, default=1"], built.format("valid") + built.format("loader")
    )
    result = adopt(script(setup), num_workers=0)
    assert result.words == "--n 0"
    assert [line.endswith("persistent_workers=False)") for line in result.added] == [True, True]


def test_workers_are_kept_from_a_validation_set_that_they_would_change(adopt):
    job = {"validation_must_stay": True}
    own = "valid = DataLoader(data, num_workers=args.n)\n"
    own += "loader = DataLoader(data, 8, num_workers=args.n)"
    result = adopt(script(with_options(["'--n', default=0"], own)), job=job, num_workers=1)
    assert (result.words, result.added) == ("", ["loader = DataLoader(data, 8, num_workers=1)"])
    shared = "def make(): return DataLoader(data, 8)\nvalid = make()\nloader = make()"
    assert "validation" in adopt(script(shared), job=job, num_workers=1).left_out["num_workers"]


def test_a_guard_is_added_only_with_the_first_workers_and_where_they_lose_nothing(adopt):
    bare = script().replace('if __name__ == "__main__":', "if True:")
    guard = 'if __name__ != "__mp_main__":  # A spawned loader worker must not train.'
    assert guard in adopt(bare, num_workers=1, precision="bf16").added
    assert guard not in adopt(bare, threads=2).added
    reads_epoch = bare.replace("data = ", "def collate(): return epoch\ndata = ")
    assert guard not in adopt(reads_epoch, num_workers=1).added


def test_autocast_gives_float32_to_the_loss_and_to_numpy(adopt):
    step = "p = model(x)\np.detach().numpy()\nopt.zero_grad(); p.sum().backward(); opt.step()"
    assert adopt(script(step=step), precision="bf16").added[:2] == [
        "import autotune_fixes",
        AUTOCAST,
    ]


def test_the_scripts_own_autocast_stays_off_where_numpy_would_get_bf16(adopt):
    step = "with torch.autocast('cpu', enabled=args.half): p = model(x)\n"
    step += "p.detach().numpy(); p.sum().backward(); opt.step()"
    result = adopt(
        script(with_options(["'--half', action='store_true'"], LOADER), step), precision="bf16"
    )
    assert result.words == "" and AUTOCAST in result.added


LATER = """
model.eval()
with torch.no_grad(): validated = model(data[:][0])
opt = torch.optim.SGD(model.parameters(), 0.1)
for x, y in loader: model(x)["y"][0].sum().backward(); opt.step()
import copy
both = validated, model(data[:][0]), copy.deepcopy(model)(data[:][0])
print([(each["y"][0].dtype, each["inner"]) for each in both], list(model.state_dict()))
"""


def test_the_patch_holds_in_validation_a_second_stage_and_after_the_last_epoch(adopt, tmp_path):
    net = """
        class Net(nn.Sequential):
            def forward(self, x): return {"y": [y := super().forward(x)], "inner": str(y.dtype)}
    """
    text = script(textwrap.dedent(net) + LOADER, STEP.replace("model(x)", 'model(x)["y"][0]'))
    adopt(text.replace("= nn.Sequential", "= Net").replace("1000", "3") + LATER, precision="bf16")
    seen = output_of(tmp_path, "import runpy; runpy.run_path('train.py', run_name='__main__')")
    half, full = "(torch.float32, 'torch.bfloat16')", "(torch.float32, 'torch.float32')"
    assert seen == f"[{half}, {half}, {full}] ['0.weight', '0.bias']\n"


def test_a_scaler_is_built_only_once_the_script_has_chosen_its_card(adopt, tmp_path):
    adopt(script(), precision="fp16")
    assert "parameters())\nscaler = torch.amp" in (tmp_path / "train.py").read_text()
    elsewhere = """
        import torch
        def learn(model, opt):
            for x in torch.utils.data.DataLoader(torch.ones(10**5, 4)):
                loss = model(x).sum()
                loss.backward()
                opt.step()
        def main():
            model = torch.nn.Linear(4, 1)
            opt = torch.optim.SGD(model.parameters(), 1e-6)
            learn(model, opt)
        main()
    """
    added = adopt(elsewhere, precision="fp16").added
    assert 'scaler = functools.cache(lambda: torch.amp.GradScaler("cpu"))' in added
    assert "scaler().update()" in added


def test_layers_that_stay_in_float32_are_named_in_the_patch(adopt):
    added = adopt(
        script(), job={"float32_layers": [["0"]]}, precision="fp16", read_back=False
    ).added
    assert 'autotune_fixes.keep_in_float32(model, "0")' in added


def test_tf32_is_written_where_the_script_sets_the_newer_flag(adopt):
    own = 'torch.backends.cuda.matmul.fp32_precision = "ieee"'
    result = adopt(script(f"{own}\n{LOADER}"), precision="tf32", read_back=False)
    assert result.added == [own.replace("ieee", "tf32")]


def test_a_constructor_may_give_its_first_argument_any_name(adopt):
    text = script(
        LOADER + "\nclass Net(nn.Sequential):\n    def __init__(me, *layers):\n"
        "        super().__init__(*layers)\n    def forward(me, x): return me[1](me[0](x))"
    )
    assert adopt(text.replace("model = nn.Sequential", "model = Net"), compile=True).added == [
        "model.compile()"
    ]


def test_no_scaler_is_written_for_one_stage_of_two(adopt):
    second_stage = "\nfor x, y in loader: model(x).sum().backward()"
    assert "second stage" in adopt(script() + second_stage, precision="fp16").left_out["precision"]


def test_fp16_comes_with_its_scaler(adopt):
    step = STEP.replace("opt.step()", "nn.utils.clip_grad_norm_(model.parameters(), 1)\nopt.step()")
    added = adopt(script(step=step), precision="fp16").added
    assert [line for line in added if "scaler" in line] == [
        'scaler = torch.amp.GradScaler("cpu")',
        "scaler.scale(loss).backward()",
        "scaler.unscale_(opt)",
        "scaler.step(opt)",
        "scaler.update()",
    ]
    reads = STEP + "model[0].weight.grad.norm()"
    result = adopt(script(step=reads), precision="fp16", threads=2)
    assert (list(result.left_out), result.added) == (["precision"], ["torch.set_num_threads(2)"])


@pytest.mark.parametrize(
    ("option", "region", "words"),
    [
        ("'--half', action='store_true'", "torch.autocast('cpu', enabled=args.half)", "--half"),
        (
            "'--half', action='store_true'",
            "torch.autocast('cpu') if args.half else torch.enable_grad()",
            "--half",
        ),
        (
            "'--kind', default='float32'",
            "torch.autocast('cpu', getattr(torch, args.kind), args.kind != 'float32')",
            "--kind bfloat16",
        ),
    ],
)
def test_the_scripts_own_autocast_is_turned_on_by_its_flag(adopt, option, region, words):
    step = f"with {region}:\n    loss = model(x).float().sum()\nloss.backward()\nopt.step()"
    result = adopt(script(with_options([option], LOADER), step), precision="bf16")
    assert (result.words, result.added) == (words, [])


def test_a_flag_that_also_changes_the_training_is_left_alone(adopt):
    rest = f"{LOADER}\nif args.debug:\n    torch.autograd.set_detect_anomaly(True)\n"
    option = "'--debug', action='store_true'"
    result = adopt(script(with_options([option], rest)), "--debug", detect_anomaly=False)
    assert (result.words, result.added) == ("", [])
    rest += "if args.debug:\n    loader = DataLoader(data, 2)"
    result = adopt(script(with_options([option], rest)), "--debug", detect_anomaly=False)
    assert (result.words, result.added) == ("--debug", ["torch.autograd.set_detect_anomaly(False)"])


def test_a_flag_for_another_job_is_not_taken_for_the_autocast_inside_it(adopt):
    rest = f"{LOADER}\nif args.evaluate:\n    with torch.autocast('cpu'):\n        sys.exit()"
    result = adopt(
        script(with_options(["'--evaluate', action='store_true'"], rest)), precision="bf16"
    )
    assert result.words == "" and AUTOCAST in result.added


def test_a_flag_that_also_picks_the_learning_rate_gives_way_to_the_source(adopt):
    rest = f"{LOADER}\nif args.safe: torch.autograd.set_detect_anomaly(True)\n"
    text = script(with_options(["'--safe', action='store_true'"], rest))
    text = text.replace("parameters())", "parameters(), 1e-4 if args.safe else 1e-2)")
    result = adopt(text, "--safe", detect_anomaly=False)
    assert (result.words, result.added) == (
        "--safe",
        ["if args.safe: torch.autograd.set_detect_anomaly(False)"],
    )


def test_a_flag_is_not_used_once_the_proof_has_blamed_it(adopt):
    text = script(FAR_FROM_THE_LOADER)
    result = adopt(text, job={"in_source": ["num_workers"]}, num_workers=1)
    assert result.words == "" and "num_workers=1" in result.added[0]


def test_the_first_workers_do_not_turn_persistent_by_their_flag(adopt):
    built = "loader = DataLoader(data, 8, num_workers=args.n, persistent_workers=args.n > 0)"
    text = script(with_options(["'--n', type=int, default=0"], built))
    assert adopt(text, num_workers=1).added == [*GUARDED, built.replace("=args.n,", "=1,")]
    assert adopt(text, "--n 1", num_workers=2).words == "--n 2"


def test_a_flag_for_compiling_is_not_used_if_it_renames_the_keys_of_a_checkpoint(adopt):
    text = script(with_options(["'--fast', action='store_true'"], LOADER))
    text = text.replace("opt = ", "if args.fast: model = torch.compile(model)\nopt = ")
    assert adopt(text, compile=True).words == "--fast"
    result = adopt(text + "torch.save(model.state_dict(), 'x')", compile=True)
    assert (result.words, result.added[0]) == ("", "compiled_model = torch.compile(model)")


IMPORTED = """\
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
WORKERS = 0
loader = DataLoader(TensorDataset(torch.randn(80, 2, 3, 3)), 8, num_workers=WORKERS)
model = nn.Conv2d(2, 2, 3)
opt = torch.optim.SGD(model.parameters(), 0.1)
for (x,) in loader:
    opt.zero_grad(); model(x).square().mean().backward(); opt.step()
"""
IMPORTER = """
import torch
from train import WORKERS, model
print(WORKERS, torch.get_num_threads(), model.weight.stride())
print(model(torch.ones(1, 2, 3, 3)).tolist())
"""


def output_of(folder, code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)


def test_a_file_that_imports_the_script_gets_what_it_got_before(adopt, tmp_path):
    (tmp_path / "train.py").write_text(IMPORTED)
    before = output_of(tmp_path, IMPORTER)
    (tmp_path / "evaluate.py").write_text(IMPORTER)
    result = adopt(IMPORTED, num_workers=1, threads=3, precision="bf16", channels_last=True)
    assert result.left_out == {} and output_of(tmp_path, IMPORTER) == before


def test_the_guard_stops_a_spawned_worker_and_no_other_importer(adopt, tmp_path):
    trained = "import runpy; print('x' in runpy.run_path('train.py', run_name={!r}))"
    assert "WORKERS = 1" in adopt(IMPORTED, num_workers=1).added
    assert (
        output_of(tmp_path, trained.format("train") + ";" + trained.format("__mp_main__"))
        == "True\nFalse\n"
    )


def test_a_function_that_builds_models_is_not_edited_for_one_of_them(adopt):
    build = "class Net(nn.Sequential): pass\ndef build():\n"
    build += "    net = Net(nn.Linear(4, 1), nn.Sigmoid())\n    return net"
    text = script(f"{LOADER}\n{build}\nteacher = build()").replace(
        "model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())", "model = build()"
    )
    assert adopt(text, compile=True).added == ["model.compile()"]


def test_a_patched_script_is_read_as_it_is_and_can_be_patched_again(adopt, tmp_path):
    adopt(script(), precision="bf16")
    patched = (tmp_path / "train.py").read_text()
    assert adopt(patched, precision="fp32").removed == [AUTOCAST]


def test_an_optimizer_stays_fused_when_it_resumes_from_an_older_checkpoint(adopt):
    resume = "opt.load_state_dict(torch.optim.Adam(model.parameters()).state_dict())\nif __name__"
    added = adopt(script().replace("if __name__", resume), fused_optimizer=True).added
    assert "autotune_fixes.keep_fused(opt)" in added


def test_knobs_of_the_model(adopt):
    convolution = "nn.Unflatten(1, (4, 1, 1)), nn.Conv2d(4, 1, 3, padding=1), nn.Flatten()"
    text = script().replace("nn.Linear(4, 1)", convolution)
    assert adopt(text, channels_last=True, fused_optimizer=True).added == [
        "model.to(memory_format=torch.channels_last)",
        "opt = torch.optim.Adam(model.parameters(), fused=True)",
    ]
    assert adopt(text, compile=True).added[0] == "compiled_model = torch.compile(model)"
    own = script(f"{LOADER}\nclass Net(nn.Sequential): pass").replace("= nn.Sequential", "= Net")
    assert adopt(own, compile="reduce-overhead").added == ['model.compile(mode="reduce-overhead")']


ROWS = """
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, i):
        x, y = data[int(i)]
        return x + 0 * torch.randn(4), y
data_set = Rows()
"""


@pytest.mark.parametrize(
    "loader",
    [
        "loader = DataLoader(data_set, 8, shuffle=True)",
        "options = {'dataset': data_set, 'batch_size': 8}\nloader = DataLoader(**options)",
        "join = lambda rows: torch.utils.data.default_collate(rows)\n"
        "part, _ = torch.utils.data.random_split(data_set, [56, 8])\n"
        "loader = DataLoader(part, 8, collate_fn=join)",
        "Batches = DataLoader\ndef build():\n    return Batches(data_set, 8)\nloader = build()",
    ],
)
def test_a_cache_reaches_the_patch_however_the_loader_is_built(adopt, loader):
    result = adopt(script(ROWS + loader), cache="memory", num_workers=1)
    assert not result.left_out and "import autotune_fixes" in result.added
    assert sum("autotune_fixes.cache_samples(" in line for line in result.added) == 1


def test_other_needless_work_is_removed_by_the_code_that_trials_use(adopt):
    shuffled = script("loader = DataLoader(data, 8, shuffle=True)")
    line = "loader = autotune_fixes.fetch_whole_batches(DataLoader(data, 8, shuffle=True))"
    assert line in adopt(shuffled, batched_fetch=True).added
    result = adopt(script(step=STEP + "if epoch >= 0: gc.collect(1)"), cleanup_every_step=False)
    assert "if epoch >= 0: autotune_fixes.when_needed(gc.collect, 1)" in result.added
    groups = script().replace("model.parameters()", "[{'params': p} for p in model.parameters()]")
    result = adopt(groups + "torch.save(opt.state_dict(), 'x')", merge_param_groups=True)
    assert any(line.startswith("opt = autotune_fixes.merge_param_groups(") for line in result.added)


def test_a_script_outside_the_commands_folder_gets_its_flag_and_no_edit(adopt, tmp_path):
    job = {"folder": str(tmp_path / "elsewhere"), "sources": [str(tmp_path / "train.py")]}
    result = adopt(script(FAR_FROM_THE_LOADER), job=job, num_workers=1, threads=2)
    assert (result.words, result.added, list(result.left_out)) == ("--procs 1", [], ["threads"])


def test_an_installed_package_is_not_edited(adopt, tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "from torch.utils.data import DataLoader\ndef make(data): return DataLoader(data, 8)"
    setup = "sys.path.append('site-packages')\nimport maker\nloader = maker.make(data)"
    result = adopt(script(setup), files={"site-packages/maker.py": library}, num_workers=1)
    assert (result.added, result.left_out) == ([], {"num_workers": "a library builds the loader"})


FITTED = """
import torch
from torch.utils.data import DataLoader
rows = [{"x": torch.ones(4)}] * 64
class Net(BASE):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 1)
    def forward(self, x): return {"loss": self.fc(x).float().square().mean()}
    def training_step(self, batch): return self(**batch)
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.001)
"""


def test_settings_of_the_hugging_face_trainer(adopt):
    text = "import transformers as t" + FITTED.replace("BASE", "torch.nn.Module")
    train = "\nif __name__ == '__main__': t.Trainer(Net(), args, train_dataset=rows).train()\n"
    own = "args = t.TrainingArguments('out', save_strategy='no', report_to=[])"
    (line,) = adopt(text + own + train, num_workers=1, precision="bf16").added
    assert line.endswith("dataloader_num_workers=1, bf16=True, use_cpu=True)")
    parsed = "(args,) = t.HfArgumentParser(t.TrainingArguments).parse_args_into_dataclasses()"
    result = adopt(text + parsed + train, "--save_strategy no", num_workers=1)
    assert (result.words, result.added) == ("--save_strategy no --dataloader_num_workers 1", [])


def test_the_trainer_is_told_to_compile_without_tf32(adopt):
    text = "import transformers as t" + FITTED.replace("BASE", "torch.nn.Module")
    text += "args = t.TrainingArguments('out', save_strategy='no', report_to=[])\n"
    text += "t.Trainer(Net(), args, train_dataset=rows).train()\n"
    (line,) = adopt(text, job={"device": "cuda"}, compile=True, read_back=False).added
    assert line.endswith("torch_compile=True, tf32=False)")


def test_a_subclass_of_the_trainers_arguments_under_any_name(adopt, tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "import transformers\nclass Recipe(transformers.TrainingArguments): pass"
    text = "import sys, transformers as t\nsys.path.append('site-packages')\n"
    text += "from tuner import Recipe as R"
    text += FITTED.replace("BASE", "torch.nn.Module")
    own = "args = R('out', bf16=False, use_cpu=True, save_strategy='no', report_to=[])"
    train = "\nt.Trainer(Net(), args, train_dataset=rows).train()\n"
    files = {"site-packages/tuner.py": library}
    result = adopt(text + own + train, files=files, precision="bf16")
    assert result.added == [own.replace("bf16=False", "bf16=True")]
    halves = "\nkind = torch.bfloat16 if args.bf16 else torch.float32\nrows[0]['x'].to(kind)"
    assert (
        "something else"
        in adopt(text + own + halves + train, files=files, precision="bf16").left_out["precision"]
    )


# It keeps its options as ultralytics does: in a namespace of defaults that keywords override.
DETECTOR = """
import types, torch
from torch.utils.data import DataLoader, TensorDataset
def build(data, size, count):
    batches = len(data) // size
    limited = min(count, 64, 0 if batches < 2 else batches)
    return DataLoader(data, batch_size=size, num_workers=limited)
class Engine:
    def __init__(self, overrides):
        defaults = {"chunk": 8, "readers": 0, "patience": 0, "mixed": False}
        self.args = types.SimpleNamespace(**{**defaults, **overrides})
        self.on = self.args.mixed not in {False, "fp32"}
    def run(self, net):
        loader = build(TensorDataset(torch.randn(640, 4)), self.args.chunk, self.args.readers)
        opt = torch.optim.SGD(net.parameters(), 0.01)
        for (x,) in loader:
            with torch.autocast("cpu", KIND, enabled=self.on):
                loss = net(x).float().square().mean()
            opt.zero_grad(); loss.backward(); opt.step()
class Detector:
    def train(self, data, **options): Engine(options).run(torch.nn.Linear(4, 1))
"""


@pytest.mark.parametrize(
    ("kind", "given", "added"),
    [
        ("torch.bfloat16", "", ", readers=1, mixed=True"),
        ("torch.bfloat16", ", mixed=False, readers=0", ", mixed=True, readers=1"),
        (
            'torch.bfloat16 if self.args.mixed == "bf16" else torch.float16',
            ", patience=0",
            ', patience=0, readers=1, mixed="bf16"',
        ),
    ],
)
def test_a_librarys_option_is_found_by_where_its_value_goes(adopt, tmp_path, kind, given, added):
    (tmp_path / "site-packages").mkdir()
    files = {"site-packages/detector.py": DETECTOR.replace("KIND", kind)}
    text = "import sys, torch\nsys.path.append('site-packages')\nimport detector\n"
    text += "if __name__ == '__main__':\n    "
    call = "detector.Detector().train(data='x'{})"
    result = adopt(text + call.format(given), files=files, num_workers=1, precision="bf16")
    assert result.added == [call.format(added)]


def test_the_precision_of_lightning(adopt):
    text = "import lightning as L" + FITTED.replace("BASE", "L.LightningModule")
    fit = "L.Trainer(logger=False, enable_checkpointing=False{}).fit(Net(), DataLoader(rows))"
    added = adopt(text + fit.format(""), precision="bf16").added
    assert added == [fit.format(', precision="bf16-mixed"')]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfimport torch\r\nif 1:\r\n\tf('\xc3\xa9', 1)  # caf\xc3\xa9",
        b"# coding: latin-1\nimport torch\nif 1:\n\tf('\xe9', 1)  # caf\xe9\n",
    ],
)
def test_encoding_line_endings_and_tabs_stay(tmp_path, content):
    Path(tmp_path, "t.py").write_bytes(content)
    source = Source.read(str(tmp_path / "t.py"))
    statement = source.tree.body[1].body[0]
    source.add_keyword(statement.value, "k", "2")
    source.nest("with x:", [statement])
    newline = b"\r\n" if b"\r" in content else b"\n"
    expected = content.replace(b"1)", b"1, k=2)").replace(b"\tf", b"\twith x:" + newline + b"\t\tf")
    assert source.contents() == (content, expected)


@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook_keeps_its_magics_its_outputs_and_its_layout(tmp_path, indent):
    def saved(*sources):
        code = [{"cell_type": "code", "outputs": ['"source": 1'], "source": s} for s in sources]
        cells = [{"cell_type": "markdown", "source": "café"}, *code]
        return json.dumps(
            {"cells": cells}, indent=indent, separators=(",", ": "), ensure_ascii=False
        ).encode()

    before = saved("%matplotlib inline\nimport torch", ["%%time\n", "f(1)"], ["%time g(1)"])
    (tmp_path / "n.ipynb").write_bytes(before)
    source = NotebookSource(str(tmp_path / "n.ipynb"))
    calls = {call.func.id: call for call in source.nodes if hasattr(getattr(call, "func", 0), "id")}
    source.insert_at_top("torch.x()")
    source.add_keyword(calls["f"], "k", "2")
    first = "%matplotlib inline\nimport torch\n\ntorch.x()"
    assert source.changed_cells() == {2: first, 3: "%%time\nf(1, k=2)"}
    assert source.contents() == (before, saved(first, ["%%time\n", "f(1, k=2)"], ["%time g(1)"]))
    source.add_keyword(calls["g"], "k", "2")
    with pytest.raises(Unsafe, match="cell 4 has a magic"):
        source.check()


GUARD = "autotune_fixes.guard_workers({})"
OWN_WORKERS = "loader = DataLoader(data, 8, num_workers=1)"
BY_FLAG = with_options(
    ["'--keep', action='store_true'"],
    "loader = DataLoader(data, 8, num_workers=1, persistent_workers=args.keep)",
)


@pytest.mark.parametrize(
    ("setup", "settings", "change", "arguments"),
    [
        (LOADER, {"num_workers": 1}, {}, None),
        (LOADER, {"num_workers": 1}, {"data_may_change": True}, "between_steps=True"),
        (LOADER, {"num_workers": 1, "persistent_workers": True}, {}, "between_steps=True"),
        (OWN_WORKERS, {"num_workers": 2}, {"data_may_change": True}, None),
        (OWN_WORKERS, {"persistent_workers": True}, {}, ""),
        (BY_FLAG, {"persistent_workers": True}, {}, ""),
        (BY_FLAG, {"num_workers": 2}, {}, None),
        # A placeholder in the command.
        (BY_FLAG, {}, {"persists": True}, ""),
        (
            "n = 0\nloader = DataLoader(data, 8, num_workers=n, persistent_workers=n > 0)",
            {"num_workers": 1},
            {},
            "between_steps=True",
        ),
    ],
)
def test_the_guard_goes_with_workers_that_could_go_stale(
    adopt, tmp_path, setup, settings, change, arguments
):
    starts = "num_workers=1" not in setup
    workers = SAME_WORKERS | {"starts": starts} | change
    result = adopt(script(setup), job={"workers": workers}, **settings)
    guards = [line for line in result.added if "guard_workers" in line]
    assert guards == ([] if arguments is None else [GUARD.format(arguments)])
    assert (tmp_path / "autotune_fixes.py").exists() == bool(guards)


def test_the_guard_spares_the_users_own_persistent_workers(adopt):
    other = "n = 1\nvalid = DataLoader(data, num_workers=n, persistent_workers={})\n"
    result = adopt(script(other.format("n > 0") + OWN_WORKERS), persistent_workers=True)
    assert other.format("autotune_fixes.unguarded(n > 0)").split("\n")[1] in result.added
