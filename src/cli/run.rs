//! The `run` command.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::{hide, note, secrets};
use crate::analysis::{Standings, Summary, Verdict, rounding};
use crate::commands::run::{Outputs, Training};
use crate::journal;
use crate::journal::staleness;
use crate::platform::signals;
use crate::report::Report;
use crate::report::endurance::{self, Source};
use crate::space::describe;

const OUTPUTS: Outputs = Outputs {
    show_finding: |finding| note(&format!("autotune: [{}] {}", finding.code, finding.message)),
    timeline_csv: |timeline| endurance::csv(&[Source::real_run(timeline)]),
    write_reports: |record, out| Report::new(record).write(out),
};

/// Ends as the script does.
pub fn run(folder: &Path, project: Option<&Path>, allow_recipe_change: bool) -> Result<ExitCode> {
    let record = journal::read(folder)?;
    hide(record.plan.secrets());
    let record = record.located(folder, project)?;
    let standings = Standings::new(&record);
    let summary = Summary::new(&record, &standings);
    let training = Training::choose(&record, &standings, &summary, allow_recipe_change, folder)?;
    let changes = describe(&secrets().mask_config(&record.plan.changes(&training.winner.setting.config)));
    note(&match training.winner.verdict {
        Verdict::Faster if changes.is_empty() => "Training runs with the baseline's settings.".to_owned(),
        _ if changes.is_empty() => {
            "Running with the baseline's settings, since nothing was proven faster.".to_owned()
        }
        Verdict::Unconfirmed => format!("Running with {changes}, whose gain was not confirmed."),
        _ => format!("Running with {changes}."),
    });
    if !training.validation.is_empty() {
        note(&format!("Validation runs with {}.", describe(&training.validation)));
    }
    if training.winner.changes_recipe {
        note(&rounding::recipe_change(&record, &standings.space, &training.winner.setting.config));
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
    let (status, recorded) = training.run(OUTPUTS)?;
    if let Err(error) = recorded {
        note(&format!("autotune: the run is not in the report: {error:#}"));
    }
    Ok(ExitCode::from(signals::end_like(status)))
}
