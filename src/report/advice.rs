//! Words the edits that apply a winner to the user's script. The table of knobs says what they are.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::Report;
use crate::analysis::Winner;
use crate::space::Value;
use crate::space::knob::edit::{Change, Edit, Place};
use crate::space::knob::{self, InScript};
use crate::workload::{Script, Workload};

/// Code for one place in the script, as the reports show it.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct EditLine {
    /// Such as `train.py:41, in the DataLoader`.
    pub place: String,
    pub code: String,
}

/// Empty unless the workload is a script.
pub fn edits(report: &Report, winner: &Winner) -> Vec<EditLine> {
    let Workload::Script(script) = &report.record.plan.workload else { return Vec::new() };
    let ready = report.standings.baseline().and_then(|entry| entry.outcome().ready.as_ref());
    let (placeholders, device) = (script.placeholders(), &report.summary.device);
    let cudnn_tf32_off = ready.is_some_and(|ready| ready.cudnn_tf32 == Some(false));
    let (mut edits, mut command_changes) = (Vec::new(), false);
    for change in &winner.changes {
        let (knob, from, to) = (&change.knob, &change.from, &change.to);
        match knob::find(knob).map(|row| row.script) {
            Some(InScript::Injected(edits_for)) if !placeholders.contains(knob) => {
                edits.extend(edits_for(&Change { knob, from, to, device, cudnn_tf32_off }));
            }
            _ => command_changes = true,
        }
    }
    let sites = ready.map(|ready| ready.sites.clone()).unwrap_or_default();
    let mut lines = Places { sites, folder: &script.folder }.lines(&edits);
    if command_changes {
        let code = command_line(&script.filled(&winner.setting.config).0);
        lines.push(EditLine { place: "the command".to_owned(), code });
    }
    lines
}

/// The `file:line` at which the script builds its loader, model and optimizer.
struct Places<'a> {
    sites: BTreeMap<String, String>,
    folder: &'a Path,
}

impl Places<'_> {
    /// The loader's arguments come first, together on one line.
    fn lines(&self, edits: &[Edit]) -> Vec<EditLine> {
        let (of_loader, others): (Vec<&Edit>, Vec<&Edit>) =
            edits.iter().partition(|edit| matches!(edit, Edit::SetKeyword { call: Place::LoaderCall, .. }));
        let no_workers =
            edits.contains(&Edit::set_keyword(Place::LoaderCall, knob::NUM_WORKERS, &Value::Int(0)));
        let note = if no_workers { "  # and no prefetch_factor or persistent_workers" } else { "" };
        let arguments: Vec<String> = of_loader.iter().map(|edit| self.line(edit).code).collect();
        let loader =
            of_loader.first().map(|edit| EditLine { code: arguments.join(", ") + note, ..self.line(edit) });
        loader.into_iter().chain(others.iter().map(|edit| self.line(edit))).collect()
    }

    fn line(&self, edit: &Edit) -> EditLine {
        let (place, code) = match edit {
            Edit::SetKeyword { call, name, value } => (call, format!("{name}={}", value.to_python())),
            Edit::Insert { place, code } => (place, code.clone()),
            Edit::Remove { place, code } => (place, format!("# remove {code}")),
        };
        EditLine { place: self.describe(*place), code }
    }

    fn describe(&self, place: Place) -> String {
        let (site, words) = match place {
            Place::LoaderCall => (self.sites.get("loader"), "in the DataLoader"),
            Place::OptimizerCall => (self.sites.get("optimizer"), "in the optimizer"),
            Place::AfterModel => (self.sites.get("model"), "after building the model"),
            Place::Top => (None, "at the top"),
            Place::AroundForward => (None, "around the forward pass"),
            Place::Described(words) => (None, words),
        };
        match site.map(Path::new) {
            Some(site) => format!("{}, {words}", site.strip_prefix(self.folder).unwrap_or(site).display()),
            None => words.to_owned(),
        }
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
