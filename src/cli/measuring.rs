//! What `sweep`, `tune` and `diagnose` share: progress while trials run, and the output files after.

use std::path::Path;

use anyhow::Result;

use super::progress::Display;
use crate::report::Report;
use crate::sweep::Progress;

/// Runs `measure` with its progress shown, and then writes the output files in `out`.
///
/// If it fails, the trials so far are still written out, and their report is given to `on_failure`.
pub fn measure_and_write(
    out: &Path,
    quiet: bool,
    measure: impl FnOnce(&mut dyn FnMut(Progress)) -> Result<()>,
    on_failure: impl FnOnce(&Report, &anyhow::Error),
) -> Result<Report> {
    let mut display = Display::new(quiet);
    let finished = measure(&mut |progress| display.show(progress));
    display.close();
    if let Err(error) = finished {
        // A further error while writing is ignored, so that the user sees the first one.
        let partial = Report::read(out).ok().filter(|report| !report.record.trials.is_empty());
        if let Some(report) = partial.filter(|report| report.write(out).is_ok()) {
            on_failure(&report, &error);
        }
        return Err(error);
    }
    let report = Report::read(out)?;
    report.write(out)?;
    Ok(report)
}
