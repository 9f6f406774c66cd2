//! Says which of the files that a sweep measured have changed since, and how to measure again.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Record;
use super::resolved;
use crate::error::bad_input;
use crate::protocol::patch::EditedFile;
use crate::text::printable;
use crate::workload::Workload;
use crate::workload::sources::Checksum;

const MOST_NAMED: usize = 5;

/// The warning of `run` and `verify`, which go on although files have changed.
pub fn warning(record: &Record) -> Option<String> {
    let changes = describe_changes(record, &record.plan.workload)?;
    Some(format!(
        "{changes}, so its result may be out of date. To measure again, repeat the sweep's command with --fresh."
    ))
}

/// Refuses to resume. `workload` says where the files are now.
pub fn refuse_if_changed(record: &Record, workload: &Workload) -> Result<()> {
    describe_changes(record, workload).map_or(Ok(()), |changes| {
        Err(bad_input!(
            "{changes}, so its results are out of date. To measure again, add --fresh, which sets the old \
             results aside, or choose another --out"
        ))
    })
}

/// Refuses to run the script as the sweep's baseline, which it may no longer be.
pub fn require_unchanged(record: &Record) -> Result<()> {
    describe_changes(record, &record.plan.workload).map_or(Ok(()), |changes| {
        Err(bad_input!(
            "{changes}, so the baseline cannot be run. If that is the sweep's own patch, take it out with `autotune \
             apply DIR --undo`. Otherwise repeat the sweep's command with --fresh"
        ))
    })
}

/// Names the changed code for `apply`, which ignores comments. The files in `patched` count as
/// they were before their edit. The files in `edited` are known to have changed.
pub fn describe_edits(record: &Record, patched: &[&EditedFile], edited: Vec<String>) -> Option<String> {
    let workload = &record.plan.workload;
    let mut changed = changed_files(record, Checksum::has_same_code, |name| {
        let path = resolved(&workload.source_path(name));
        let file = patched.iter().find(|file| resolved(&workload.source_path(&file.path)) == path);
        match file.and_then(|file| file.before.as_ref()) {
            Some(before) => Some(Checksum::of(&path, &before.0)),
            None => Checksum::read(&path),
        }
    });
    let unnamed = |name: &String| !changed.contains(&missing(name));
    changed.extend(edited.into_iter().filter(unnamed).collect::<Vec<_>>());
    sentence(changed)
}

/// A new comment counts here, since the trials have noted line numbers.
fn describe_changes(record: &Record, workload: &Workload) -> Option<String> {
    let is_same = |before: Checksum, now: Checksum| before.content == now.content;
    sentence(changed_files(record, is_same, |name| Checksum::read(&workload.source_path(name))))
}

fn changed_files(
    record: &Record,
    is_same: impl Fn(Checksum, Checksum) -> bool,
    checksum_now: impl Fn(&str) -> Option<Checksum>,
) -> BTreeSet<String> {
    let change = |(name, before): (String, Checksum)| match checksum_now(&name) {
        Some(now) => (!is_same(before, now)).then_some(name),
        None => Some(missing(&name)),
    };
    record.source_versions().into_iter().filter_map(change).collect()
}

fn missing(name: &str) -> String {
    format!("{name} (now missing)")
}

fn sentence(changed: BTreeSet<String>) -> Option<String> {
    let changed = Vec::from_iter(changed);
    let subject = match changed.as_slice() {
        [] => return None,
        [one] => format!("{one} has"),
        [others @ .., last] if changed.len() <= MOST_NAMED + 1 => {
            format!("{} and {last} have", others.join(", "))
        }
        _ => {
            format!("{} and {} more files have", changed[..MOST_NAMED].join(", "), changed.len() - MOST_NAMED)
        }
    };
    Some(printable(&format!("{subject} changed since the sweep")))
}
