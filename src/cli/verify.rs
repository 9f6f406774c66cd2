//! The `verify` command.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;

use super::options::Placement;
use super::progress::spinner;
use super::winner::WinnerArguments;
use super::{answer, note, secrets};
use crate::analysis::endurance::VerifyVerdict;
use crate::analysis::{Standings, Summary};
use crate::commands::verify::{SHORTEST_S, choose_winner, verify as run};
use crate::error::bad_input;
use crate::figures;
use crate::journal::Journal;
use crate::journal::staleness;
use crate::report::{Report, terminal};
use crate::runner::interrupt;
use crate::space::describe;
use crate::spec::quantity;
use crate::text::printable;

const USUAL_LENGTH: Duration = Duration::from_secs(120);

#[derive(Args)]
#[command(after_help = "Examples:
  autotune verify results/train
  autotune verify results/train --for 30m --allow-recipe-change
  autotune verify results/train --quality
  autotune verify results/train --quality --for 10m --devices cuda:0,cuda:1

Exit codes: 0 the result holds, 3 it does not, 1 other programs disturbed the run.
With --quality: 3 if the model learns worse with the fastest settings.")]
pub struct Arguments {
    #[command(flatten)]
    winner: WinnerArguments,
    /// Check instead that the model learns as well with another batch size, image size or precision, and how soon
    #[arg(long)]
    quality: bool,
    /// How long to train, validation included and compiling not [default: 2m]. With --quality, the time for all runs
    /// together [default: whole runs]
    #[arg(long = "for", value_name = "TIME", value_parser = length)]
    length: Option<Duration>,
    #[command(flatten)]
    placement: Placement,
    /// Print summary.json instead of the result in words
    #[arg(long)]
    json: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

fn length(text: &str) -> Result<Duration, String> {
    match quantity::duration_s(text)? {
        ..SHORTEST_S => Err(format!("that is too short to show anything; give {SHORTEST_S}s or more")),
        seconds => Ok(Duration::from_secs_f64(seconds)),
    }
}

pub fn verify(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { winner: arguments, quality, length, placement, json, quiet } = arguments;
    interrupt::watch()?;
    if quality {
        return super::quality::check(&arguments, length, &placement, (json, quiet));
    } else if placement.is_given() {
        return Err(bad_input!(
            "--devices and --slurm go with --quality; without it, `verify` makes one run, here"
        ));
    }
    let (folder, length) = (&arguments.folder, length.unwrap_or(USUAL_LENGTH));
    let (mut journal, record) = Journal::reopen(folder)?;
    let _masking = super::measuring::mask_logs_if_killed(folder);
    let record = arguments.locate(record)?;
    let summary = Summary::new(&record, &Standings::new(&record));
    let winner = choose_winner(&summary, arguments.allow_recipe_change, folder)?;
    let say = |line: &str| {
        if !quiet {
            note(&printable(line))
        }
    };
    if let Some(warning) = staleness::warning(&record) {
        say(&warning);
    }
    let changes = describe(&secrets().mask_config(&record.plan.changes(&winner.setting.config)));
    let changes = if changes.is_empty() { "the baseline's settings".to_owned() } else { changes };
    let bar = spinner(quiet);
    let finished = run(&record, &winner.setting.config, length, (folder, &mut journal), &|| {
        let time = figures::duration(length.as_secs_f64());
        bar.suspend(|| say(&format!("Training for {time} with {changes}.")));
        bar.reset_elapsed();
        bar.set_message(format!("of {time}; Ctrl-C judges what has run so far"));
    });
    bar.finish_and_clear();
    finished?;

    let report = Report::read(folder)?;
    report.write(folder)?;
    answer(&if json { report.summary_json()? } else { terminal::verification(&report, folder) })?;
    if interrupt::check().is_err() {
        return Ok(ExitCode::from(130));
    }
    match report.summary.verify.map(|verify| verify.verdict) {
        Some(VerifyVerdict::Holds) => Ok(ExitCode::SUCCESS),
        Some(VerifyVerdict::DoesNotHold) => Ok(ExitCode::from(3)),
        Some(VerifyVerdict::Inconclusive) | None => {
            bail!("the result could not be judged; repeat on a quiet machine")
        }
    }
}
