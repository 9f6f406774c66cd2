//! Where a step's time goes, at the baseline and at each winner.

use crate::analysis::{Winner, history};
use crate::protocol::trial::Phases;
use crate::report::Report;
use crate::trial::Outcome;

/// A named part of a step, in seconds.
pub type StepPart = (&'static str, f64);

#[derive(Clone, Debug, PartialEq)]
pub struct StepTimes {
    /// The baseline's batch. Every bar is for this many samples, so that batch sizes compare.
    pub samples: f64,
    pub bars: Vec<(&'static str, Vec<StepPart>)>,
}

/// The parts of a mean step, in the order in which they happen.
fn parts(outcome: &Outcome, phases: Option<Phases>) -> Option<Vec<StepPart>> {
    let (reading, step_s) = (outcome.reading.as_ref()?, outcome.step_s()?);
    let batches = outcome.loader().and_then(|loader| loader.batches_per_epoch).filter(|&count| count > 0);
    let restart = outcome
        .restart_s()
        .zip(batches)
        .map(|(seconds, batches)| ("epoch restart", seconds / batches as f64));
    let compute_s = step_s * (1.0 - reading.wait_share.clamp(0.0, 1.0));
    let wait = ("data wait", (outcome.steady_step_s()? - compute_s).max(0.0));
    let split = phases.and_then(|phases| phases.scaled_to(compute_s));
    let rest = split.map_or(vec![("training", compute_s)], |phases| {
        phases.parts().into_iter().filter(|(_, seconds)| *seconds > 0.0).collect()
    });
    Some(restart.into_iter().chain([wait]).chain(rest).collect())
}

fn samples_per_step(outcome: &Outcome) -> Option<f64> {
    let timed = outcome.steps.get(outcome.reading.as_ref()?.steps.clone())?;
    let samples = timed.iter().map(|step| step.samples as f64).sum::<f64>() / timed.len() as f64;
    (samples > 0.0).then_some(samples)
}

/// `None` when the baseline's steps were not timed.
pub fn of(report: &Report) -> Option<StepTimes> {
    let (standings, summary) = (&report.standings, &report.summary);
    let baseline = standings.baseline()?.outcome();
    let samples = samples_per_step(baseline)?;
    let bar = |winner: &Winner| {
        let outcome = standings.of_config(&winner.setting.config)?.outcome();
        let steps = samples / samples_per_step(outcome)?;
        let parts = parts(outcome, history::phases(&report.record, &winner.setting.config))
            .filter(|_| !winner.changes.is_empty())?;
        Some(parts.into_iter().map(|(name, seconds)| (name, seconds * steps)).collect())
    };
    let two_winners = summary.best.setting != summary.best_same_recipe.setting;
    let bars = [
        ("baseline", parts(baseline, history::phases(&report.record, &summary.baseline.config))),
        ("best, same recipe", bar(&summary.best_same_recipe).filter(|_| two_winners)),
        ("best", bar(&summary.best)),
    ];
    Some(StepTimes { samples, bars: bars.into_iter().filter_map(|(name, bar)| Some((name, bar?))).collect() })
}
