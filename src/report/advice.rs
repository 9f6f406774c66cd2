//! The edits to the user's script that apply a winner.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::Report;
use crate::analysis::{Change, Winner};
use crate::space::{Value, knob};
use crate::workload::{Script, Workload};

/// Code for one place in the script.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Edit {
    /// Such as `train.py:41, in the DataLoader`.
    pub place: String,
    pub code: String,
}

/// Empty unless the workload is a script.
pub fn edits(report: &Report, winner: &Winner) -> Vec<Edit> {
    let Workload::Script(script) = &report.record.plan.workload else { return Vec::new() };
    let ready = report.standings.baseline().and_then(|entry| entry.outcome().ready.as_ref());
    let sites = ready.map(|ready| ready.sites.clone()).unwrap_or_default();
    let passed = script.placeholders();
    let (by_command, injected): (Vec<&Change>, Vec<&Change>) =
        winner.changes.iter().partition(|change| passed.contains(&change.knob));
    let mut edits = in_code(&injected, &Places { sites, folder: &script.folder }, &report.summary.device);
    let to_tf32 = |change: &&Change| change.knob == knob::PRECISION && change.to.as_text() == Some("tf32");
    if ready.is_some_and(|ready| ready.cudnn_tf32 == Some(false)) && injected.iter().any(to_tf32) {
        let code = "torch.backends.cudnn.allow_tf32 = True".to_owned();
        edits.push(Edit { place: "where the script turns it off".to_owned(), code });
    }
    if !by_command.is_empty() {
        edits.push(Edit {
            place: "the command".to_owned(),
            code: command_line(&script.filled(&winner.setting.config).0),
        });
    }
    edits
}

struct Places<'a> {
    sites: BTreeMap<String, String>,
    folder: &'a Path,
}

impl Places<'_> {
    fn at(&self, site: &str, what: &str) -> String {
        let short = |place: &String| {
            Path::new(place).strip_prefix(self.folder).unwrap_or(Path::new(place)).display().to_string()
        };
        self.sites.get(site).map_or_else(|| what.to_owned(), |place| format!("{}, {what}", short(place)))
    }
}

pub fn python(value: &Value) -> String {
    match value {
        Value::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
        other => other.to_string(),
    }
}

fn in_code(changes: &[&Change], places: &Places, device: &str) -> Vec<Edit> {
    let loader_knobs = [
        knob::BATCH_SIZE,
        knob::NUM_WORKERS,
        knob::PREFETCH_FACTOR,
        knob::PERSISTENT_WORKERS,
        knob::PIN_MEMORY,
    ];
    let of_loader = changes.iter().filter(|change| loader_knobs.contains(&change.knob.as_str()));
    let arguments: Vec<String> =
        of_loader.map(|change| format!("{}={}", change.knob, python(&change.to))).collect();
    let mut edits = Vec::new();
    if !arguments.is_empty() {
        let inline =
            changes.iter().any(|change| change.knob == knob::NUM_WORKERS && change.to == Value::Int(0));
        let note = if inline { "  # and no prefetch_factor or persistent_workers" } else { "" };
        edits.push(Edit {
            place: places.at("loader", "in the DataLoader"),
            code: arguments.join(", ") + note,
        });
    }
    let device_type = device.split(':').next().unwrap_or(device);
    edits.extend(changes.iter().flat_map(|change| statements(change, places, device_type)));
    edits
}

fn statements(change: &Change, places: &Places, device_type: &str) -> Vec<Edit> {
    let edit = |place: &str, code: &str| Edit { place: place.to_owned(), code: code.to_owned() };
    let (top, model) = ("at the top", places.at("model", "after building the model"));
    let autocast = |dtype: &str| {
        edit("around the forward pass", &format!("with torch.autocast(\"{device_type}\", torch.{dtype}):"))
    };
    // `Module.compile` captures nothing in a model made of torch's own classes, and the wrapper
    // would rename the keys of a checkpoint.
    let compiled = |options: &str| {
        edit(&model, &format!("compiled = torch.compile(model{options})  # call this, and save `model`"))
    };
    let to = python(&change.to);
    match (change.knob.as_str(), to.as_str()) {
        (knob::THREADS, count) => vec![edit(top, &format!("torch.set_num_threads({count})"))],
        (knob::CUDNN_BENCHMARK, flag) => vec![edit(top, &format!("torch.backends.cudnn.benchmark = {flag}"))],
        (knob::PRECISION, "bf16") => vec![autocast("bfloat16")],
        (knob::PRECISION, "fp16") => vec![
            autocast("float16"),
            edit("before the loop", &format!("scaler = torch.amp.GradScaler(\"{device_type}\")")),
            edit(
                "for backward and step",
                "scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()",
            ),
            edit("before any clipping", "scaler.unscale_(optimizer)"),
        ],
        (knob::PRECISION, full) => {
            let matmul = if full == "tf32" { "high" } else { "highest" };
            let mixed = matches!(change.from.as_text(), Some("fp16" | "bf16"));
            let set = (full == "tf32" || !mixed)
                .then(|| edit(top, &format!("torch.set_float32_matmul_precision(\"{matmul}\")")));
            mixed
                .then(|| edit("around the forward pass", "# remove torch.autocast"))
                .into_iter()
                .chain(set)
                .collect()
        }
        (knob::COMPILE, "False") => vec![edit(&model, "# remove torch.compile")],
        (knob::COMPILE, "True") => vec![compiled("")],
        (knob::COMPILE, mode) => vec![compiled(&format!(", mode=\"{mode}\""))],
        (knob::CHANNELS_LAST, "True") => vec![edit(&model, "model.to(memory_format=torch.channels_last)")],
        (knob::CHANNELS_LAST, _) => vec![edit(&model, "# remove memory_format=torch.channels_last")],
        (knob::FUSED_OPTIMIZER, flag) => {
            vec![edit(&places.at("optimizer", "in the optimizer"), &format!("fused={flag}"))]
        }
        _ => Vec::new(),
    }
}

/// Safe to paste into a POSIX shell.
pub fn shell_word(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.replace('\0', ""), String::from)
}

pub fn command_line(script: &Script) -> String {
    let variables = script.env.iter().map(|(name, value)| format!("{name}={}", shell_word(value)));
    variables.chain(script.command.iter().map(|word| shell_word(word))).collect::<Vec<_>>().join(" ")
}
