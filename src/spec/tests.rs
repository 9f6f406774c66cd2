//! Sweep files, good and bad.

use std::path::Path;

use super::*;
use crate::error::BadInput;
use crate::journal::MemoryLimit;

const MODEL: &str = "[workload]\nmodel = \"resnet18\"\n";
const SCRIPT: &str = "[workload]\ncommand = [\"python\", \"train.py\", \"--len={seq_len}\"]\n";

fn parse(text: &str) -> anyhow::Result<Spec> {
    file::parse(Path::new("my.toml"), text, Path::new("/"))
}

fn listed(spec: &Spec) -> String {
    let words = |knob: &KnobSpec| knob.values.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    spec.knobs.iter().map(|knob| format!("{}={}", knob.name, words(knob))).collect::<Vec<_>>().join(" ")
}

#[test]
fn spaces_are_read_however_they_are_spelled() {
    for (space, expected) in [
        ("batch_size = { from = 16, to = 128, factor = 2 }", "batch_size=16,32,64,128"),
        ("num_workers = { from = 0, to = 5, step = 2 }", "num_workers=0,2,4"),
        ("threads = { from = 1, to = 3 }", "threads=1,2,3"),
        ("fp16 = [false, true]", "precision=fp32,fp16"),
        ("Batch_Size = [\"32\", 64.0]\npin-memory = \"True\"", "batch_size=32,64 pin_memory=true"),
        (
            "compile = [false, \"Cuda_Graph\"]\nprecision = \"BF16\"",
            "compile=false,cuda-graph precision=bf16",
        ),
        ("threads = 2\n[baseline]\nbatch_size = 8", "threads=2 batch_size=8"),
    ] {
        assert_eq!(listed(&parse(&format!("{MODEL}[space]\n{space}")).unwrap()), expected);
    }
}

#[test]
fn settings_carry_their_units() {
    let text = "[search]\nbudget = \"1h 30m\"\ntrials = 7\n[limits]\ntrial_timeout = 45\ngpu_memory = \"90%\"\nhost_memory = \"16GiB\"\n[job]\nepochs = 90";
    let spec = parse(&format!("{MODEL}{text}")).unwrap();
    assert_eq!(
        (spec.search.budget_s, spec.search.trials, spec.job),
        (Some(5400.0), Some(7), Some(RunLength { epochs: 90.0 }))
    );
    let (gpu_memory, host_memory) = (Some(MemoryLimit::Share(0.9)), Some(MemoryLimit::Bytes(16 << 30)));
    assert_eq!(spec.limits, Limits { trial_timeout_s: Some(45.0), gpu_memory, host_memory });
    assert_eq!(spec.default_out, Path::new("results/my"));
}

#[test]
fn a_knob_of_the_users_own_changes_the_recipe_unless_declared_harmless() {
    let space = format!("{SCRIPT}[space]\nseq_len = {{ from = 0.1, to = 0.3, step = 0.1 }}\n");
    let spec = parse(&space).unwrap();
    assert_eq!((listed(&spec).as_str(), spec.knobs[0].effect), ("seq_len=0.1,0.2,0.3", Effect::Work));
    assert_eq!(
        parse(&format!("{space}[knobs.seq_len]\neffect = \"none\"")).unwrap().knobs[0].effect,
        Effect::None
    );
}

#[test]
fn image_sizes_alone_join_the_default_space_of_a_script_with_no_placeholder() {
    let is_default = |head: &str, more: &str| {
        parse(&format!("{head}[space]\nimage_size = [32, 64]\n{more}")).unwrap().uses_default_space()
    };
    let plain = "[workload]\ncommand = 'python train.py'\n";
    assert!(is_default(plain, ""));
    assert!(!is_default(plain, "num_workers = [0, 2]"));
    assert!(!is_default(plain, "[search]\nstrategy = 'grid'"));
    assert!(!is_default("[workload]\ncommand = 'python train.py {image_size}'\n", ""));
    assert!(!is_default(MODEL, ""));
}

#[test]
fn a_command_in_one_string_is_split_into_words() {
    let Workload::Script(script) =
        parse("[workload]\ncommand = \"python 'my train.py' $HOME\"").unwrap().workload
    else {
        panic!()
    };
    assert_eq!(script.command, ["python", "my train.py", "$HOME"]);
}

#[test]
fn a_bad_file_is_refused_with_its_line_key_and_fix() {
    for (head, rest, expected) in [
        (
            MODEL,
            "[space]\nnum_worker = [1]",
            "line 4: space.num_worker: unknown knob; did you mean `num_workers`?",
        ),
        (MODEL, "[space]\nworkers = [1]", "did you mean `num_workers`?"),
        (MODEL, "[serch]", "line 3: serch: unknown key; did you mean `search`?"),
        (
            MODEL,
            "[space]\nprecision = [\"bfloat16\"]",
            "did you mean `bf16`? Accepted: fp32, tf32, fp16, bf16",
        ),
        (MODEL, "[space]\nbatch_size = [0]", "`0` is not allowed; Accepted: a whole number from 1"),
        (MODEL, "[space]\nimage_size = -32", "`-32` is not allowed"),
        (MODEL, "device =\u{a0}\"cpu\"", "a no-break or wide space"),
        (MODEL, "data = \"C:\\Users\"", "in 'single quotes'"),
        (MODEL, "[space]\nbatch_size = []", "line 4: space.batch_size: no values"),
        (MODEL, "[space]\nbatch_size = { from = 8, to = 4 }", "runs backward"),
        (MODEL, "[space]\nbatch_size = { from = 8, to = 64, factor = 1 }", "a factor above 1"),
        (MODEL, "[space]\nbatch_size = { from = 1, to = 1e18 }", "over 10000 values"),
        (MODEL, "[space]\npin_memory = [True]", "line 4: not valid TOML"),
        (MODEL, "[space]\npin_memory = [True]", "in lower case"),
        (
            MODEL,
            "[space]\nfp16 = true\nprecision = \"bf16\"",
            "line 5: space.precision: `precision` is set twice",
        ),
        (MODEL, "[space]\ncompile = \"max-autotune\"", "Accepted: false, true, trace, cuda-graph"),
        (MODEL, "[baseline]\nbatch_size = [1, 2]", "not a TOML array"),
        (MODEL, "[search]\nstrategy = \"gird\"", "did you mean `grid`?"),
        (MODEL, "[search]\nbudget = \"soon\"", "line 4: search.budget: `soon` is not a duration"),
        (MODEL, "[limits]\nhost_memory = 16", "with a unit"),
        (MODEL, "device = \"gpu\"", "did you mean `cuda`?"),
        (MODEL, "data = \"no such folder\"", "line 3: workload.data: cannot open /no such folder"),
        (MODEL, "command = [\"python\"]", "exactly one of"),
        (MODEL, "[env]\nA = 1", "only a `command` takes [env]"),
        ("", "", "exactly one of"),
        ("[workload]\nmodel = \"resnett18\"", "", "did you mean `resnet18`?"),
        ("[workload]\ncommand = \"python a.py | tee log\"", "", "`|` needs a shell"),
        ("[workload]\ncommand = [\"a\", \"{status}\"]\n", "[space]\nstatus = 1", "a column of trials.csv"),
        (SCRIPT, "", "line 2: workload.command: the placeholder {seq_len} has no values"),
        (SCRIPT, "[space]\ngrad_accumulation = [2]", "put {grad_accumulation} in the command"),
        (SCRIPT, "[baseline]\nimage_size = 32", "put {image_size} in the command"),
        (SCRIPT, "[space]\nseq_len = 1\n[knobs.batch_size]\neffect = \"none\"", "only knobs of your own"),
    ] {
        let error = parse(&format!("{head}{rest}")).unwrap_err();
        assert!(error.is::<BadInput>() && error.to_string().contains(expected), "{rest}\n{error}");
    }
}

#[test]
fn tune_names_its_results_after_the_script_and_keeps_values_as_typed() {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    for (command, out) in
        [("uv run python src/fit.py", "fit"), ("python -m pkg.train", "train"), ("./go", "go")]
    {
        assert_eq!(flags::tune(words(command), &[]).unwrap().default_out, Path::new("results").join(out));
    }
    let spec = flags::tune(words("python a.py {tag}"), &words("tag=007,True,1e-3 num-workers=0,02")).unwrap();
    assert_eq!(listed(&spec), "tag=007,True,1e-3 num_workers=0,2");
}
