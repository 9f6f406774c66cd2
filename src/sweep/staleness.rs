//! Says which of the files that a sweep measured have changed since, and how to measure again.

use anyhow::Result;

use crate::error::bad_input;
use crate::journal::Record;
use crate::text::printable;
use crate::workload::Workload;
use crate::workload::sources::checksum;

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

fn describe_changes(record: &Record, workload: &Workload) -> Option<String> {
    let change = |(name, before): (String, u32)| match checksum(&workload.source_path(&name)) {
        Some(now) => (now != before).then_some(name),
        None => Some(format!("{name} (now missing)")),
    };
    let changed: Vec<String> = record.sources().into_iter().filter_map(change).collect();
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
