//! `verify --quality`, and the proof that `apply` runs for its choice.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::answer;
use super::measuring::measure_and_write;
use super::options::Placement;
use super::winner::WinnerArguments;
use crate::analysis::quality::QualityVerdict;
use crate::commands::quality::{candidates, require_proof, unproven_choice};
use crate::error::Interrupted;
use crate::journal::{self, Journal, Record};
use crate::report::{Report, terminal};
use crate::runner::interrupt;
use crate::spec::Spec;
use crate::sweep::{Executor, Finished, Progress};

const NO_CANDIDATE: &str =
    "There is nothing to check: the sweep has found no gain that changes the recipe or the rounding.\n";

pub fn check(
    arguments: &WinnerArguments,
    length: Option<Duration>,
    placement: &Placement,
    (json, quiet): (bool, bool),
) -> Result<ExitCode> {
    let out = &arguments.folder;
    let (mut journal, record) = Journal::reopen(out)?;
    let record = arguments.locate(record)?;
    let (candidates, mut spec) = (candidates(&record, out)?, Spec::of_finished(&record.plan));
    placement.apply_to(&mut spec)?;
    let show = |report: &Report, words: String| answer(&if json { report.summary_json()? } else { words });
    if candidates.is_empty() {
        let report = measure_and_write(out, true, |_| Ok(()), |_, _| {})?;
        return show(&report, NO_CANDIDATE.to_owned()).map(|()| ExitCode::SUCCESS);
    }
    let train = |observer: &mut dyn FnMut(Progress)| {
        let (executor, time_s) = (Executor::new(&spec)?, length.map(|length| length.as_secs_f64()));
        Finished { record, executor, out, journal: &mut journal, observer }
            .check_quality(candidates, time_s)?;
        // `apply` has no allocation in which it could run the proof.
        if spec.on_slurm { prove(arguments, &spec, &mut journal, observer) } else { Ok(()) }
    };
    let report = measure_and_write(out, quiet, train, |partial, error| {
        if error.is::<Interrupted>() {
            let _ = show(partial, terminal::quality(partial, out));
        }
    })?;
    show(&report, terminal::quality(&report, out))?;
    let best = report.summary.quality_of(&report.summary.best);
    Ok(if best.is_some_and(|entry| entry.verdict == QualityVerdict::Worse) { 3 } else { 0 }.into())
}

/// Gives the record once the quickest candidate that was as good, if there is one, has a proven patch.
pub fn with_proof(arguments: &WinnerArguments, record: Record) -> Result<Record> {
    if unproven_choice(&record).is_none() {
        return Ok(record);
    }
    interrupt::watch()?;
    let (out, spec) = (&arguments.folder, Spec::of_finished(&record.plan));
    let (mut journal, _) = Journal::reopen(out)?;
    measure_and_write(out, false, |observer| prove(arguments, &spec, &mut journal, observer), |_, _| {})?;
    let record = arguments.locate(journal::read(out)?)?;
    require_proof(&record).map(|()| record)
}

fn prove(
    arguments: &WinnerArguments,
    spec: &Spec,
    journal: &mut Journal,
    observer: &mut dyn FnMut(Progress),
) -> Result<()> {
    let out = &arguments.folder;
    let record = arguments.locate(journal::read(out)?)?;
    let Some(config) = unproven_choice(&record) else { return Ok(()) };
    observer(Progress::News("Proving the patch of the quickest candidate that learns as well."));
    let mut spec = spec.clone();
    spec.slurm.parallel = Some(1);
    Finished { record, executor: Executor::new(&spec)?, out, journal, observer }.prove(config)
}
