//! The `run` command.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::note;
use crate::analysis::Verdict;
use crate::journal;
use crate::report::Report;
use crate::report::endurance::{self, Source};
use crate::space::describe;
use crate::sweep::real_run::{Outputs, Training};
use crate::sweep::staleness;

const OUTPUTS: Outputs = Outputs {
    show_finding: |finding| note(&format!("autotune: [{}] {}", finding.code, finding.message)),
    timeline_csv: |timeline| endurance::csv(&[Source::real_run(timeline)]),
    write_reports: |record, out| Report::new(record).write(out),
};

/// Gives the script's own exit code.
pub fn run(folder: &Path, allow_recipe_change: bool) -> Result<ExitCode> {
    let Report { record, standings, summary } = Report::new(journal::read(folder)?);
    let training = Training::choose(&record, &standings, &summary, allow_recipe_change, folder)?;
    let changes = describe(&record.plan.changes(&training.winner.setting.config));
    note(&match training.winner.verdict {
        _ if changes.is_empty() => {
            "Running with the baseline's settings, since nothing was proven faster.".to_owned()
        }
        Verdict::Unconfirmed => format!("Running with {changes}, whose gain was not confirmed."),
        _ => format!("Running with {changes}."),
    });
    if training.winner.changes_recipe {
        note("This changes the recipe: the learning rate needs a look.");
    }
    if training.failed_verification {
        note(&format!(
            "These settings did not hold in `verify`; `autotune report {}` says why.",
            folder.display()
        ));
    }
    if let Some(warning) = staleness::warning(&record) {
        note(&warning);
    }
    let (exit_code, recorded) = training.run(OUTPUTS)?;
    if let Err(error) = recorded {
        note(&format!("autotune: the run is not in the report: {error:#}"));
    }
    Ok(ExitCode::from(exit_code))
}
