//! Words what a user takes away: the command, the diff, how well they are proven, and what is left to do.

use std::collections::BTreeMap;

use console::style;
use serde::Serialize;

use super::advice::{self, EditLine};
use super::table::table;
use super::{Report, quality};
use crate::analysis::patch::PatchSummary;
use crate::analysis::{Winner, rounding};
use crate::protocol::patch::EditedFile;
use crate::protocol::trial::VALIDATION_PREFIX;
use crate::secrets::Syntax;
use crate::text::{printable, shell_line};

const NOT_RUN: &str = "The budget had no room for the proof, so nothing is handed over. Repeat the command with a larger budget, and it goes on from here.";

#[derive(Debug, Default, Serialize)]
pub struct PatchText {
    /// `None` if no command and no patch is offered.
    pub command: Option<String>,
    /// The diff of all files but a notebook.
    pub diff: Vec<String>,
    /// Whether `autotune apply` makes the change.
    pub can_apply: bool,
    /// What the patch puts into `autotune_fixes.py`, which `diff` leaves out.
    pub added: Vec<String>,
    /// A notebook's cells that change, each with its whole new text.
    pub cells: Vec<EditLine>,
    pub proof: Option<String>,
    /// Why each knob is not in the patch.
    pub left_out: Vec<String>,
    /// The edits to make by hand, where there is no patch.
    pub edits: Vec<EditLine>,
}

pub fn of(report: &Report, winner: &Winner) -> PatchText {
    let Some(patch) = PatchSummary::of(&report.record, &report.standings, winner) else {
        // A script's changes are given only as what has passed the proof.
        return match report.record.attempts(&winner.setting.config).next() {
            Some(_) if !winner.changes.is_empty() => {
                PatchText { proof: Some(NOT_RUN.to_owned()), ..PatchText::default() }
            }
            _ => PatchText { edits: advice::edits(report, winner), ..PatchText::default() },
        };
    };
    let (others, notebooks): (Vec<_>, Vec<_>) =
        patch.files.iter().cloned().partition(|file| file.cells.is_empty());
    let new_cell = |file: &EditedFile, (number, text): &(u64, String)| EditLine {
        place: format!("{} cell {number}", file.path),
        code: report.secrets.mask_source(text, Syntax::Python),
    };
    let mut knobs_by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (knob, why) in &patch.left_out_because {
        knobs_by_reason.entry(why).or_default().push(knob);
    }
    let is_delivered = |knob: &&str| {
        winner.changes.iter().any(|change| change.knob == *knob)
            || knob.starts_with(VALIDATION_PREFIX) && !patch.validation.is_empty()
    };
    let left_out = |(why, knobs): (&str, Vec<&str>)| {
        let verb = if knobs.iter().all(is_delivered) { "No patch can set" } else { "Left out:" };
        format!("{verb} {}, since {why}.", knobs.join(", "))
    };
    let is_recommended = report
        .summary
        .recommended(winner.changes_recipe)
        .is_ok_and(|it| it.setting.config == winner.setting.config);
    PatchText {
        command: Some(shell_line(&patch.command)),
        diff: report.diff_lines(&others),
        can_apply: report.can_apply(winner) && is_recommended,
        added: super::diff::added(&others),
        cells: notebooks.iter().flat_map(|file| file.cells.iter().map(|cell| new_cell(file, cell))).collect(),
        proof: Some(proof(&patch)),
        left_out: knobs_by_reason.into_iter().map(left_out).collect(),
        edits: if patch.through_run { advice::edits(report, winner) } else { Vec::new() },
    }
}

fn proof(patch: &PatchSummary) -> String {
    let Some(gain) = &patch.gain else {
        return format!("Not proven: {}.", patch.unproven_because.as_deref().unwrap_or_default());
    };
    let subject = if patch.files.is_empty() { "this command" } else { "a patched copy" };
    let compared = if gain.keeps_recipe { "with the same recipe and data, " } else { "" };
    let extent = if gain.saw_the_end { "to the script's end" } else { "through the first part of the job" };
    format!("Proven: {subject} was run against the original, {compared}{extent}.")
}

/// The proof, what is left out, and the edits to make by hand.
fn remarks(text: &PatchText) -> Vec<String> {
    let title = if text.command.is_some() { "To do without autotune:" } else { "Change these lines:" };
    let title = (!text.edits.is_empty()).then(|| title.to_owned());
    let edits = table(text.edits.iter().map(|edit| vec![format!("{}:", edit.place), edit.code.clone()]), 2);
    text.proof.iter().chain(&text.left_out).map(|line| printable(line)).chain(title).chain(edits).collect()
}

/// What is known of a winner of another recipe, or else the caution that goes with it.
pub fn recipe_change(report: &Report, winner: &Winner) -> Option<String> {
    let caution = || rounding::recipe_change(&report.record, &report.standings.space, &winner.setting.config);
    winner
        .changes_recipe
        .then(|| quality::of_winner(&report.record, &report.summary, winner).unwrap_or_else(caution))
}

/// What `apply` prints where it has no patch.
pub fn by_hand(report: &Report, winner: &Winner) -> Vec<String> {
    remarks(&PatchText { proof: None, ..of(report, winner) })
}

/// What `apply` prints last.
pub fn after_applying(report: &Report, winner: &Winner) -> Vec<String> {
    let text = of(report, winner);
    let command = text.command.iter().map(|command| format!("Train with: {}", printable(command)));
    command.chain(remarks(&text)).chain(recipe_change(report, winner)).collect()
}

/// A line of a diff, for a terminal.
pub fn coloured(line: &str) -> String {
    let text = style(printable(&line.replace('\t', "    ")));
    match line.as_bytes() {
        [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => text.bold(),
        [b'+', ..] => text.green(),
        [b'-', ..] => text.red(),
        _ => text,
    }
    .to_string()
}
