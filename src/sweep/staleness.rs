//! Says which of the files that a sweep measured have changed since, and how to measure again.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::error::bad_input;
use crate::journal::Record;
use crate::journal::resolved;
use crate::text::printable;
use crate::workload::Workload;
use crate::workload::sources::Checksum;

const MOST_NAMED: usize = 5;

/// For `run` and `verify`, which go on regardless.
pub fn warning(record: &Record) -> Option<String> {
    let changes = describe_changes(record, &record.plan.workload)?;
    Some(format!(
        "{changes}, so its result may be out of date. To measure again, repeat the sweep's command with --fresh."
    ))
}

/// Refuses to resume. `workload` says where the files are now.
pub(super) fn refuse_if_changed(record: &Record, workload: &Workload) -> Result<()> {
    describe_changes(record, workload).map_or(Ok(()), |changes| {
        Err(bad_input!(
            "{changes}, so its results are out of date. To measure again, add --fresh, which sets the old \
             results aside, or choose another --out"
        ))
    })
}

/// For `apply`, to which comments do not matter. The files in `patched` hold the patch, and those in `edited`
/// are known to have changed.
pub(super) fn describe_edits(record: &Record, patched: &[String], edited: Vec<String>) -> Option<String> {
    let workload = &record.plan.workload;
    let real_path = |name: &String| resolved(&workload.source_path(name));
    let judged: Vec<_> = patched.iter().chain(&edited).map(real_path).collect();
    let mut versions = record.source_versions();
    versions.retain(|(name, _)| !judged.contains(&real_path(name)));
    let mut changed = changed_files(versions, workload, Checksum::has_same_code);
    changed.extend(edited);
    sentence(changed)
}

/// A new comment counts here, since the trials have noted line numbers.
fn describe_changes(record: &Record, workload: &Workload) -> Option<String> {
    sentence(changed_files(record.source_versions(), workload, |before, now| before.content == now.content))
}

fn changed_files(
    versions: Vec<(String, Checksum)>,
    workload: &Workload,
    is_same: fn(Checksum, Checksum) -> bool,
) -> BTreeSet<String> {
    let change = |(name, before): (String, Checksum)| match Checksum::read(&workload.source_path(&name)) {
        Some(now) => (!is_same(before, now)).then_some(name),
        None => Some(format!("{name} (now missing)")),
    };
    versions.into_iter().filter_map(change).collect()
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
