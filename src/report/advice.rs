//! Words the edits that apply a winner to the user's script. Each knob's advice says what they are.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::Report;
use crate::analysis::Winner;
use crate::space::knob::advice::{Change, Edit};
use crate::space::knob::{self, InScript};
use crate::workload::Script;

/// Code for one place in the script, as the reports show it.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct EditLine {
    /// Such as `train.py:41, in the DataLoader`.
    pub place: String,
    pub code: String,
}

/// Empty unless the workload is a script.
pub fn edits(report: &Report, winner: &Winner) -> Vec<EditLine> {
    let Some(script) = report.record.plan.workload.script() else { return Vec::new() };
    let ready = report.standings.baseline().and_then(|entry| entry.outcome().ready.as_ref());
    let (placeholders, device) = (script.placeholders(), &report.summary.device);
    let cudnn_tf32_off = ready.is_some_and(|ready| ready.cudnn_tf32 == Some(false));
    let (mut edits, mut command_changes) = (Vec::new(), false);
    for change in &winner.changes {
        let (knob, from, to) = (&change.knob, &change.from, &change.to);
        match knob::find(knob).map(|row| row.script) {
            Some(InScript::Injected(advice)) if !placeholders.contains(knob) => {
                edits.extend(advice.edits(&Change { from, to, device, cudnn_tf32_off }));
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
    /// Arguments come first, and those of one call share a line.
    fn lines(&self, edits: &[Edit]) -> Vec<EditLine> {
        let mut lines: Vec<EditLine> = Vec::new();
        for argument in edits.iter().filter(|edit| edit.is_argument).map(|edit| self.line(edit)) {
            match lines.iter_mut().find(|line| line.place == argument.place) {
                Some(line) => line.code = format!("{}, {}", line.code, argument.code),
                None => lines.push(argument),
            }
        }
        lines.extend(edits.iter().filter(|edit| !edit.is_argument).map(|edit| self.line(edit)));
        lines
    }

    fn line(&self, edit: &Edit) -> EditLine {
        let place = match edit.site.as_ref().and_then(|site| self.sites.get(site)).map(Path::new) {
            Some(site) => {
                format!("{}, {}", site.strip_prefix(self.folder).unwrap_or(site).display(), edit.place)
            }
            None => edit.place.clone(),
        };
        EditLine { place, code: edit.code.clone() }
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
