//! Turns a sweep file into a checked [`Spec`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::document::{Document, Section, TomlEntry};
use super::knobs::KnownKnobs;
use super::{KnobSpec, Spec, flags, placement, quantity};
use crate::device::DeviceId;
use crate::journal::{Limits, RunLength, Search};
use crate::protocol::trial::MODELS;
use crate::search::StrategyName;
use crate::space::{Config, Effect, MAX_KNOBS, MAX_LEVELS, Value, knob};
use crate::text::{self, suggest};
use crate::workload::{Script, Workload};

const MAX_BYTES: u64 = 1 << 20;
const SECTIONS: [&str; 9] =
    ["workload", "space", "knobs", "env", "baseline", "search", "limits", "job", "slurm"];

pub fn read(path: &Path) -> Result<Spec> {
    let text = text::read(path, MAX_BYTES)?;
    let absolute = std::path::absolute(path).context("cannot find the current folder")?;
    let folder = absolute.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    parse(path, &text, &folder)
}

/// Relative paths start at `folder`.
pub(super) fn parse(path: &Path, text: &str, folder: &Path) -> Result<Spec> {
    let document = Document::parse(path, text)?;
    let root = document.root();
    let sections = root.section(&SECTIONS)?;
    let heading = sections.get("workload").unwrap_or(&root);
    let settings = sections.section("workload", &["model", "data", "command", "replay", "device"])?;
    let workload = workload(heading, &settings, &sections, folder)?;
    let known_knobs = KnownKnobs::new(&workload)?;
    let mut knobs = knob_list(&sections.entries_of("space")?, &known_knobs, values)?;
    let fixed =
        knob_list(&sections.entries_of("baseline")?, &known_knobs, |entry| Ok(vec![entry.scalar()?]))?;
    let baseline: Config = fixed.iter().map(|knob| (knob.name.clone(), knob.values[0].clone())).collect();
    if let Some(entry) = sections
        .entries_of("baseline")?
        .iter()
        .find(|entry| knob::normal_name(entry.name) == knob::IMAGE_SIZE && workload.injects(knob::IMAGE_SIZE))
    {
        return Err(entry.error(
            "the baseline has the script's own size; change that, or put {image_size} in the command",
        ));
    }
    // A table's other columns keep all their values, and the default space has its own lists.
    if !knobs.is_empty() && !matches!(workload, Workload::Replay { .. }) {
        let unlisted: Vec<KnobSpec> =
            fixed.into_iter().filter(|knob| knobs.iter().all(|listed| listed.name != knob.name)).collect();
        knobs.extend(unlisted);
    }
    set_effects(&sections.entries_of("knobs")?, &mut knobs)?;
    let filled = known_knobs.check_filled(
        |name| baseline.contains_key(name) || knobs.iter().any(|knob| knob.name == name),
        "`NAME = [...]` under [space]",
    );
    settings.get("command").unwrap_or(heading).blame(filled)?;
    let epochs = sections.section("job", &["epochs"])?.parsed("epochs", flags::epochs)?;
    let limits = sections.section("limits", &["trial_timeout", "gpu_memory", "host_memory"])?;
    Ok(Spec {
        device: settings.parsed("device", quantity::device)?.unwrap_or(DeviceId::Auto),
        slurm: placement::slurm_table(&sections)?,
        knobs,
        baseline,
        search: search(&sections.section("search", &["strategy", "trials", "budget", "seed"])?)?,
        limits: Limits {
            trial_timeout_s: limits.parsed("trial_timeout", quantity::duration_s)?,
            gpu_memory: limits.parsed("gpu_memory", quantity::memory)?,
            host_memory: limits.parsed("host_memory", quantity::memory)?,
        },
        job: epochs.map(|epochs| RunLength { epochs }),
        ..Spec::new(workload, &path.file_stem().unwrap_or_default().to_string_lossy())
    })
}

fn workload(heading: &TomlEntry, settings: &Section, sections: &Section, folder: &Path) -> Result<Workload> {
    let path = |name| settings.parsed(name, |text| existing_path(folder, text));
    let workload = match (settings.parsed("model", model)?, settings.get("command"), path("replay")?) {
        (Some(model), None, None) => Workload::Native { model, data: path("data")? },
        (None, Some(command), None) => {
            let text = |entry: &TomlEntry| Ok((variable(entry)?, entry.scalar()?.to_string()));
            let env: Result<BTreeMap<_, _>> = sections.entries_of("env")?.iter().map(text).collect();
            Workload::Script(Script {
                command: words(command)?,
                env: env?,
                folder: folder.to_owned(),
                ..Script::default()
            })
        }
        (None, None, Some(table)) => Workload::Replay { table },
        _ => return Err(heading.error("[workload] needs exactly one of `model`, `command` and `replay`")),
    };
    match (&workload, settings.get("data"), sections.get("env")) {
        (Workload::Script(_) | Workload::Replay { .. }, Some(data), _) => {
            Err(data.error("only a built-in `model` reads `data`; remove it"))
        }
        (Workload::Native { .. } | Workload::Replay { .. }, _, Some(env)) => {
            Err(env.error("only a `command` takes [env]; remove it"))
        }
        _ => Ok(workload),
    }
}

fn variable(entry: &TomlEntry) -> Result<String> {
    let valid = !entry.name.is_empty() && !entry.name.contains(['=', '\0']);
    if valid { Ok(entry.name.to_owned()) } else { Err(entry.error("not a name for an environment variable")) }
}

fn model(text: &str) -> Result<String, String> {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let known = MODELS.iter().find(|name| letters(name) == letters(text));
    known.map(|&name| name.to_owned()).ok_or_else(|| {
        format!("`{text}` is not a built-in model; {}", suggest(&text.to_lowercase(), &MODELS))
    })
}

fn existing_path(folder: &Path, text: &str) -> Result<PathBuf, String> {
    let at_home =
        Path::new(text).strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    let path = at_home.unwrap_or_else(|| folder.join(text));
    path.canonicalize().map_err(|error| {
        format!("cannot open {}: {error}. A relative path starts at the sweep file's folder", path.display())
    })
}

fn words(command: &TomlEntry) -> Result<Vec<String>> {
    let words = command.words()?;
    let is_operator =
        |word: &&String| ["|", "&&", "||", ";", ">", ">>", "<", "&", "2>&1"].contains(&word.as_str());
    if let Some(operator) = words.iter().find(is_operator).filter(|_| !command.is_list()) {
        let why =
            format!("`{operator}` needs a shell, and none is used; put the line in a script and name that");
        return Err(command.error(&why));
    }
    if words.first().is_none_or(String::is_empty) {
        return Err(command.error("the command is empty; write it as [\"python\", \"train.py\"]"));
    }
    Ok(words)
}

fn knob_list(
    entries: &[TomlEntry],
    known_knobs: &KnownKnobs,
    values: impl Fn(&TomlEntry) -> Result<Vec<Value>>,
) -> Result<Vec<KnobSpec>> {
    let mut knobs: Vec<KnobSpec> = Vec::new();
    if let Some(extra) = entries.get(MAX_KNOBS) {
        return Err(extra.error(&format!("{} knobs; the limit is {MAX_KNOBS}", entries.len())));
    }
    for entry in entries {
        let knob = entry.blame(known_knobs.knob(entry.name, &values(entry)?))?;
        if knobs.iter().any(|known| known.name == knob.name) {
            return Err(entry.error(&format!("`{}` is set twice; keep one", knob.name)));
        }
        knobs.push(KnobSpec { named: knob.named && !entry.is_table(), ..knob });
    }
    Ok(knobs)
}

/// A list, one value, or `{ from, to, factor }` or `{ from, to, step }` with both ends included.
fn values(entry: &TomlEntry) -> Result<Vec<Value>> {
    if !entry.is_table() {
        return entry.list();
    }
    let range = entry.section(&["from", "to", "factor", "step"])?;
    let number = |name| {
        range.parsed(name, |text| {
            Value::parse(text).as_number().ok_or_else(|| format!("`{text}` is not a number"))
        })
    };
    let (Some(from), Some(to)) = (number("from")?, number("to")?) else {
        return Err(entry.error("a range needs `from` and `to`, as in { from = 16, to = 128, factor = 2 }"));
    };
    let (factor, step) = match (number("factor")?, number("step")?) {
        _ if from > to => {
            return Err(entry.error(&format!("the range runs backward from {from} to {to}; swap them")));
        }
        (Some(_), Some(_)) => return Err(entry.error("a range takes `factor` or `step`, not both")),
        (Some(factor), None) if factor > 1.0 && from > 0.0 => (factor, 0.0),
        (Some(_), None) => {
            return Err(entry.error("a range with `factor` needs a factor above 1 and `from` above 0"));
        }
        (None, step) if step.is_none_or(|step| step > 0.0) => (1.0, step.unwrap_or(1.0)),
        (None, _) => return Err(entry.error("`step` must be above 0")),
    };
    let whole = from.fract() == 0.0 && step.fract() == 0.0;
    let exact = (0..)
        .map(|index| from * factor.powi(index) + step * f64::from(index))
        .take_while(|&number| number <= to + to.abs() * 1e-9);
    // Twelve digits drop the error of repeated binary arithmetic, as in 0.1 + 0.2.
    let tidy = |number: f64| {
        if whole { Value::Int(number.round() as i64) } else { Value::parse(&format!("{number:.11e}")) }
    };
    let values: Vec<Value> = exact.map(tidy).take(MAX_LEVELS + 1).collect();
    if values.len() > MAX_LEVELS {
        return Err(entry
            .error(&format!("the range has over {MAX_LEVELS} values; use a larger `step`, or a `factor`")));
    }
    Ok(values)
}

fn set_effects(entries: &[TomlEntry], knobs: &mut [KnobSpec]) -> Result<()> {
    for entry in entries {
        let name = knob::normal_name(entry.name);
        let own = knobs
            .iter_mut()
            .find(|knob| knob::normal_name(&knob.name) == name && knob::find(&knob.name).is_none());
        let own = own.ok_or_else(|| {
            entry.error("[knobs] describes only knobs of your own, and each must be listed under [space]")
        })?;
        let effect = entry.section(&["effect"])?.parsed("effect", flags::effect)?;
        // In a replay every knob is free already.
        own.effect = own.effect.min(effect.unwrap_or(Effect::Work));
    }
    Ok(())
}

fn search(section: &Section) -> Result<Search> {
    let seed =
        |text: &str| text.trim().parse().map_err(|_| format!("`{text}` is not a whole number from 0 up"));
    Ok(Search {
        strategy: section.parsed("strategy", flags::strategy)?.unwrap_or(StrategyName::default()),
        trials: section.parsed("trials", flags::trials)?,
        budget_s: section.parsed("budget", quantity::duration_s)?,
        seed: section.parsed("seed", seed)?.unwrap_or(0),
    })
}
