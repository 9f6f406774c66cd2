//! The `run` command.

use std::process::ExitCode;

use anyhow::Result;

use super::winner::WinnerArguments;
use super::{note, secrets};
use crate::analysis::{Standings, Summary, Verdict, rounding};
use crate::commands::run::RealTraining;
use crate::journal::{self, staleness};
use crate::platform::signals;
use crate::report::quality;
use crate::space::describe;

/// Ends as the script does.
pub fn run(arguments: &WinnerArguments) -> Result<ExitCode> {
    let folder = &arguments.folder;
    let record = arguments.locate(journal::read(folder)?)?;
    let standings = Standings::new(&record);
    let summary = Summary::new(&record, &standings);
    let training =
        RealTraining::choose(&record, &standings, &summary, arguments.allow_recipe_change, folder)?;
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
        let caution = || rounding::recipe_change(&record, &standings.space, &training.winner.setting.config);
        note(&quality::of_winner(&record, &summary, training.winner).unwrap_or_else(caution));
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
    let (status, recorded) =
        training.run(|finding| note(&format!("autotune: [{}] {}", finding.code, finding.message)))?;
    if let Err(error) = recorded {
        note(&format!("autotune: the run is not in the report: {error:#}"));
    }
    Ok(ExitCode::from(signals::end_like(status)))
}
