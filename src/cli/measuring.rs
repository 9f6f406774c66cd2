//! What `sweep`, `tune` and `diagnose` share: progress while trials run, and the output files after.

use std::path::Path;

use anyhow::{Context, Result};

use super::progress::Display;
use crate::journal::{self, folder};
use crate::platform::guardian::IfKilled;
use crate::report::Report;
use crate::secrets::Secrets;
use crate::sweep::Progress;

/// Names a file to write the results folder's path to. The Python package learns the folder that way.
const FOLDER_FILE_VARIABLE: &str = "AUTOTUNE_FOLDER_FILE";

/// Runs `measure` with its progress shown, and then writes the output files in `out`.
///
/// If it fails, the trials so far are still written out, and their report is given to `on_failure`.
pub fn measure_and_write(
    out: &Path,
    quiet: bool,
    measure: impl FnOnce(&mut dyn FnMut(Progress)) -> Result<()>,
    on_failure: impl FnOnce(&Report, &anyhow::Error),
) -> Result<Report> {
    if let Some(file) = std::env::var_os(FOLDER_FILE_VARIABLE) {
        std::fs::write(file, out.as_os_str().as_encoded_bytes())
            .with_context(|| format!("cannot write the file that {FOLDER_FILE_VARIABLE} names"))?;
    }
    let _masking = mask_logs_if_killed(out);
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

/// A later command could not do it, since it may lack the variables that the script has printed.
pub fn mask_logs_if_killed(out: &Path) -> Option<IfKilled> {
    Some(IfKilled::run([
        std::env::current_exe().ok()?.as_path(),
        Path::new("mask-logs"),
        Path::new("--"),
        out,
    ]))
}

pub fn mask_logs(out: &Path) -> Result<()> {
    let secrets = journal::read(out).map_or(Secrets::NONE, |record| record.plan.secrets());
    folder::mask_logs(out, &secrets.with_environment())
}
