//! What the user should know about a sweep, each thing once.

pub mod data;
mod input;
mod loader;
mod model;
mod ranks;
mod resources;
mod slow_code;
#[cfg(test)]
mod tests;
mod waste;

use std::path::Path;

use self::input::FindingInput;
use super::hot_lines::LineShares;
use super::proof::{Proof, Standing};
use super::untried_reason::Reason;
use super::{Standings, confirmation, hopeless, rounding};
use crate::journal::{Purpose, Record, folder};
use crate::protocol::trial::{Finding, NOT_SENT, Probe};
use crate::space::{Config, Point, Value, describe};
use crate::stats::{mean, median};
use crate::trial::{Outcome, Status};

/// The share of the cores that other programs may take before it is worth saying.
const BACKGROUND_SHARE: f64 = 0.25;
/// The change in the baseline's rate over a sweep that is worth saying.
const DRIFT: f64 = 0.10;

fn finding(code: &str, message: String) -> Finding {
    Finding { code: code.to_owned(), message }
}

/// A knob and the value that a finding advises for it.
type AdvisedValue = (&'static str, Value);

/// The settings that findings name. Each is owed a trial.
pub fn advised_settings(record: &Record, standings: &Standings) -> Vec<AdvisedValue> {
    let input = FindingInput::new(record, standings, &[]);
    let rules = [loader::too_many_workers, model::changing_shapes, resources::memory_pressure];
    let named = rules.into_iter().filter_map(|rule| rule(&input)?.1);
    record.inspected().map(super::waste::offered_fixes).unwrap_or_default().into_iter().chain(named).collect()
}

pub fn collect(record: &Record, standings: &Standings, winners: &[&Config]) -> Vec<Finding> {
    let mut findings = record.plan.findings.clone();
    let input = FindingInput::new(record, standings, winners);
    let shares = input.baseline().and_then(|baseline| LineShares::of(record, baseline));
    let (lines, slow_code) = shares.map(|it| (it.hot_lines(), it.slow_code())).unwrap_or_default();
    findings.extend(slow_code.iter().map(slow_code::of));
    findings.extend(waste::all(&input, lines, &slow_code));
    findings.extend(data::all(&input));
    findings.extend(samples_unknown(standings));
    let not_sent =
        record.outcomes().flat_map(|outcome| &outcome.findings).filter(|found| found.code == NOT_SENT);
    findings.extend(not_sent.max_by_key(|found| found.message.len()).cloned());
    findings.extend(failed_probes(record));
    let of_the_job =
        ranks::straggler(&input).into_iter().chain(loader::all(&input, &slow_code)).chain(model::all(&input));
    let of_the_job = of_the_job.chain(record.validation.iter().flat_map(|probe| probe.findings.clone()));
    for found in resources::all(&input).chain(from_trials(record, standings)).chain(of_the_job) {
        if findings.iter().all(|known| known.code != found.code) {
            findings.push(found);
        }
    }
    findings.extend(rounding::findings(record, |name, value| gain_of(standings, name, value)));
    findings.extend(standings.copied_pages_finding());
    findings.extend(barred_values(standings));
    findings.extend(unreliable_finalists(record));
    findings.extend(failed_proofs(record, standings));
    findings.extend(background_load(record));
    findings.extend(drift(record));
    findings
}

fn subject(record: &Record, config: &Config) -> String {
    let changes = record.plan.changes(config);
    if changes.is_empty() {
        "The baseline".to_owned()
    } else {
        format!("The trial with {}", describe(&changes))
    }
}

/// The trials' findings in the order of the entries, so that the baseline's comes first and is kept.
fn from_trials(record: &Record, standings: &Standings) -> Vec<Finding> {
    let mut findings = Vec::new();
    for entry in standings.entries() {
        let (outcome, who) = (entry.outcome(), subject(record, &entry.trial.config));
        let is_baseline = entry.point == *standings.space.baseline();
        // A worker repeats a finding as its evidence grows.
        findings.extend(outcome.findings.iter().rev().map(|found| {
            if is_baseline {
                found.clone()
            } else {
                finding(&found.code, format!("{who}: {}", found.message))
            }
        }));
        let why = outcome.message.as_deref().unwrap_or(outcome.status.into());
        if let Some(objection) = &entry.objection {
            let advice = objection.advice().unwrap_or_default();
            findings.push(finding(
                objection.code(),
                format!("{who} cannot be recommended: {objection}.{advice}"),
            ));
        } else if outcome.status == Status::Diverged {
            findings.push(finding("diverged", format!("{who} cannot be recommended: {why}.")));
        }
        if is_baseline && outcome.status.has_failed() {
            findings.push(finding(
                "baseline-failed",
                format!("{who} failed ({why}), so no gain can be measured. Set a [baseline] that runs."),
            ));
        }
    }
    findings
}

/// The best rate with a knob's value over the best without it, both on the baseline's batches.
fn gain_of(standings: &Standings, name: &str, value: &Value) -> Option<f64> {
    let space = &standings.space;
    let best = |has_it: bool| {
        let admits =
            |point: &Point| space.keeps_batches(point) && (space.value(point, name) == Some(value)) == has_it;
        Some(standings.leader(admits)?.1.per_s)
    };
    Some(best(true)? / best(false)?)
}

fn samples_unknown(standings: &Standings) -> Option<Finding> {
    let message = "The samples in a step are unknown: they come from no DataLoader that counts them, and no input \
                   of the model has the value of {batch_size} as its first or second dimension. A smaller batch \
                   always makes more steps a second, so batch sizes are not ranked.";
    hopeless::levels(standings)
        .into_values()
        .any(|why| why == Reason::SamplesUnknown)
        .then(|| finding("samples-unknown", message.to_owned()))
}

/// The first failure of each kind of probe.
fn failed_probes(record: &Record) -> Vec<Finding> {
    let log = |id: usize| format!(" Its output is in {}.", folder::trial_log(Path::new(""), id).display());
    let of_trials =
        record.bursts().filter_map(|trial| Some((trial.purpose.probe()?, &trial.outcome, log(trial.id))));
    let of_validation = record.validation_probes();
    let mut seen = Vec::new();
    let probes = of_trials.chain(of_validation.map(|outcome| (Probe::Validation, outcome, String::new())));
    let explain = |(probe, outcome, log): (Probe, &Outcome, String)| {
        let why =
            outcome.message.as_ref().filter(|_| outcome.status.has_failed() && !seen.contains(&probe))?;
        seen.push(probe);
        let message = format!("The {probe} probe failed, so the diagnosis lacks it: {why}.{log}");
        Some(finding("probe-failed", message))
    };
    probes.filter_map(explain).collect()
}

fn barred_values(standings: &Standings) -> Vec<Finding> {
    let explain = |((axis, level), why): ((usize, usize), &str)| {
        let axis = &standings.space.axes()[axis];
        finding(
            "value-fails",
            format!(
                "{}={} failed repeatedly and was not tried further: {why}",
                axis.name, axis.levels[level]
            ),
        )
    };
    standings.barred().into_iter().map(explain).collect()
}

fn unreliable_finalists(record: &Record) -> Vec<Finding> {
    let Some((finalists, _)) = &record.finalists else { return Vec::new() };
    let mut configs = vec![&finalists.baseline, &finalists.same_recipe, &finalists.best];
    configs.dedup();
    let explain = |config: &Config| {
        let failure = confirmation::failure(record, config)?;
        let why = failure.message.as_deref().unwrap_or(failure.status.into());
        Some(finding(
            "unreliable",
            format!("{} ran once but failed when repeated: {why}", subject(record, config)),
        ))
    };
    configs.into_iter().filter_map(explain).collect()
}

fn failed_proofs(record: &Record, standings: &Standings) -> Vec<Finding> {
    let explain = |finalist: &Config| {
        let proof = Proof::of(record, standings, finalist)?;
        let Standing::Failed(fault) = &proof.standing else { return None };
        let changes = record.plan.changes(&proof.patched.config);
        let subject =
            if changes.is_empty() { "The change to validation".to_owned() } else { describe(&changes) };
        Some(finding(
            "proof-failed",
            format!("{subject} won the trials but is not handed over, since {}.", fault.why),
        ))
    };
    let mut finalists: Vec<&Config> = record.all_attempts().map(|(_, attempt)| &attempt.finalist).collect();
    finalists.dedup();
    finalists.into_iter().filter_map(explain).collect()
}

fn background_load(record: &Record) -> Option<Finding> {
    let shares: Vec<f64> = record.bursts().filter_map(|trial| trial.outcome.usage.background_share).collect();
    let share = median(&shares).filter(|&share| share > BACKGROUND_SHARE)?;
    let message = format!(
        "Other programs took {:.0}% of the cores during the trials, which favours fewer workers and threads. \
         Unless the real run will share the machine too, stop them and repeat with --fresh.",
        100.0 * share
    );
    Some(finding("background-load", message))
}

fn drift(record: &Record) -> Option<Finding> {
    let more_cores = |purpose: Purpose| purpose.checks_winner() && record.environment.machine.share.is_some();
    let comparable = |purpose: Purpose| purpose.is_comparable() && !more_cores(purpose);
    let repeats = record.baseline_trials().filter(|trial| comparable(trial.purpose));
    let rates: Vec<_> = repeats.filter_map(|trial| trial.outcome.rate).collect();
    let half = rates.len() / 2;
    let average = |from: usize, of: fn(&crate::stats::Rate) -> f64| {
        mean(&rates[from..from + half].iter().map(of).collect::<Vec<_>>())
    };
    let (early, late) = (average(0, |rate| rate.per_s)?, average(rates.len() - half, |rate| rate.per_s)?);
    let doubt = median(&rates.iter().map(|rate| rate.margin()).collect::<Vec<_>>())? / (half as f64).sqrt();
    let message = format!(
        "The baseline ran at {early:.1}/s early in the sweep and {late:.1}/s late, so the machine's speed changed and \
         the ranking is less certain. Repeat the sweep on a quiet machine to be sure of the gain."
    );
    ((late / early).ln().abs() > DRIFT.max(doubt)).then(|| finding("drift", message))
}
