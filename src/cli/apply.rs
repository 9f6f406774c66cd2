//! The `apply` command.

use std::path::Path;

use anyhow::Result;

use super::answer;
use super::winner::WinnerArguments;
use crate::analysis::patch::PatchSummary;
use crate::commands::apply::{self, Applied, FileChange};
use crate::error::bad_input;
use crate::journal::{self, Record};
use crate::protocol::patch::{Bytes, EditedFile};
use crate::report::{Report, patch};
use crate::text::{printable, shell_path};
use crate::workload::Workload;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  autotune apply results/train --dry-run
  autotune apply results/train")]
pub struct Arguments {
    #[command(flatten)]
    winner: WinnerArguments,
    /// Show the diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the patch out again
    #[arg(long)]
    undo: bool,
}

pub fn apply(&Arguments { winner: ref arguments, dry_run, undo }: &Arguments) -> Result<()> {
    let record = arguments.locate(journal::read(&arguments.folder)?)?;
    let (Workload::Script(script), out) = (record.plan.workload.clone(), arguments.folder.display()) else {
        return Err(bad_input!("{} holds no script to change", arguments.folder.display()));
    };
    if undo {
        return take_out(&arguments.folder, dry_run, &record, &script.folder);
    }
    if record.diagnosis_only {
        return Err(bad_input!("{out} holds a diagnosis, which has no winner; run `autotune tune` first"));
    }
    let record =
        if arguments.allow_recipe_change { super::quality::with_proof(arguments, record)? } else { record };
    let report = Report::new(record.clone());
    let winner = report.summary.recommended(arguments.allow_recipe_change)?;
    // A patch that failed its proof leaves no winner.
    let has_a_patch = report.summary.best.changes.is_empty() && !record.patched.is_empty();
    let patch = match PatchSummary::of(&report.record, &report.standings, winner) {
        Some(patch) if report.can_apply(winner) => patch,
        None if winner.changes.is_empty() && record.finalists.is_some() && !has_a_patch => {
            return say(&["Nothing was proven faster, so there is nothing to apply.".to_owned()]);
        }
        _ => {
            say(&patch::by_hand(&report, winner))?;
            let why = match record.finalists {
                None => "the sweep is unfinished",
                Some(_) => "no patch has passed the proof of this version",
            };
            return Err(bad_input!(
                "{out} holds no proven patch, so no file was touched: {why}. To tune again, repeat the sweep's \
                 command with --fresh"
            ));
        }
    };
    let changes = apply::changes(&record, &script.folder, &patch.files)?;
    let mut lines = if patch.files.is_empty() {
        vec!["No file needs to change.".to_owned()]
    } else if changes.is_empty() {
        vec!["The patch is already applied.".to_owned()]
    } else if dry_run {
        preview(&report, &changes)
    } else {
        apply::write(&changes)?;
        let folder = shell_path(&arguments.folder);
        let project = arguments.project.as_ref().map(|project| format!(" --project {}", shell_path(project)));
        let project = project.unwrap_or_default();
        vec![describe(&changes, "Changed"), format!("To undo that: autotune apply {folder}{project} --undo")]
    };
    lines.extend(patch::after_applying(&report, winner));
    say(&lines)
}

fn take_out(out: &Path, dry_run: bool, record: &Record, project: &Path) -> Result<()> {
    let Some(Applied { results, record, changes }) = apply::find_applied(record, out, project)? else {
        return say(&["The patch is not applied.".to_owned()]);
    };
    let mut lines = Vec::new();
    if results != out {
        lines.push(printable(&format!("The patch comes from the earlier sweep in {}.", results.display())));
    }
    if dry_run {
        lines.extend(preview(&Report::new(record), &changes));
    } else {
        apply::write(&changes)?;
        lines.push(describe(&changes, "Restored"));
    }
    say(&lines)
}

/// The diff of the user's own files, and a line for `autotune_fixes.py`.
fn preview(report: &Report, changes: &[FileChange]) -> Vec<String> {
    let lines_of = |change: &FileChange| match (&change.old, &change.new) {
        (Some(old), Some(new)) if change.provides.is_empty() => report.diff_lines(&[EditedFile {
            path: change.name.clone(),
            before: Some(Bytes(old.clone())),
            after: Bytes(new.clone()),
            cells: Vec::new(),
            provides: Vec::new(),
        }]),
        (old, new) => {
            let verb = match (old, new) {
                (_, None) => "remove",
                (None, _) => "add",
                _ => "rewrite",
            };
            vec![format!("Would {verb} {}, the code of {}.", change.name, change.provides.join(" and "))]
        }
    };
    changes.iter().flat_map(lines_of).map(|line| patch::coloured(&line)).collect()
}

/// Such as "Changed train.py. Added autotune_fixes.py."
fn describe(changes: &[FileChange], verb_for_edits: &str) -> String {
    let verb_of = |change: &FileChange| match (&change.old, &change.new) {
        (None, _) => "Added",
        (_, None) => "Removed",
        _ => verb_for_edits,
    };
    let sentence = |verb: &str| {
        let chosen = changes.iter().filter(|change| verb_of(change) == verb);
        let names: Vec<String> = chosen.map(|change| printable(&change.name)).collect();
        (!names.is_empty()).then(|| format!("{verb} {}.", names.join(", ")))
    };
    [verb_for_edits, "Added", "Removed"].into_iter().filter_map(sentence).collect::<Vec<_>>().join(" ")
}

fn say(lines: &[String]) -> Result<()> {
    answer(&lines.iter().map(|line| format!("{line}\n")).collect::<String>())
}
