//! Works out from the trials which steps both sides of the proof run, and what that will take.

use std::time::Duration;

use super::Budget;
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::{Entry, Workers, winners};
use crate::journal::Purpose;
use crate::protocol::proof::{SidePlan, Span};
use crate::runner::Timeouts;
use crate::space::{Config, knob};
use crate::trial::{Outcome, periodic};

/// Each of the original's two timed epochs runs for this long, or for this share of a budget.
const EPOCH_S: f64 = 1.5;
const EPOCH_SHARE: f64 = 0.02;
/// Hurrying through the rest of the job gets this long, or this share. A script that is slow to start gets
/// more.
const HURRY_S: f64 = 4.0;
const HURRY_SHARE: f64 = 0.04;
/// The laps grow to this many times their length in order to hold the loop's periodic work.
const STRETCH_FOR_PERIOD: f64 = 3.0;
/// An epoch that is no more than this many times the span is run whole.
const STRETCH_FOR_EPOCH: f64 = 1.3;
const LAPS: u64 = 6;
const FEWEST_LAPS: u64 = 2;
/// The time for loading the checked batches of hurried epochs, and the range of their number.
const CHECKING_S: f64 = 1.0;
const CHECKED_PASSES: (f64, f64) = (4.0, 64.0);
/// A launch that ends at the deadline has cost its time for nothing.
const LAUNCH_MARGIN: f64 = 1.3;
/// A side may take this many times the time for hurrying, since it has to get as far as the other.
const PATIENCE: f64 = 30.0;

impl Budget<'_> {
    pub fn proof_plan(&self, finalist: &Config) -> SidePlan {
        let Self { record, standings, .. } = *self;
        let winner = standings.of_config(finalist);
        let trials: Vec<&Outcome> =
            standings.baseline().into_iter().chain(winner).map(Entry::outcome).collect();
        let within_budget = |seconds: f64, share: f64| {
            record.plan.search.budget_s.map_or(seconds, |all| seconds.min(share * all))
        };
        let epoch_s = within_budget(EPOCH_S, EPOCH_SHARE);
        let hurry_s = within_budget(HURRY_S.max(self.launch_s() / 2.0), HURRY_SHARE);
        let period = periodic::period(&record.periodic_work()).unwrap_or(0);
        let training = span(&trials, epoch_s, period as f64);
        let probes: Vec<&Outcome> =
            record.validation.iter().filter(|probe| probe.reading.is_some()).collect();
        let baseline = trials.first();
        let load_s = baseline.map_or(0.0, |it| {
            step_s(it) * Workers::of(it).count().max(1) as f64 * it.wait_share().unwrap_or(0.0)
        });
        // The validation probe has hurried the script in the same way.
        let is_brief = |probe: &Outcome| probe.own_time_s() <= 2.0 * hurry_s;
        let ends_soon = record.schedule().is_some_and(|seen| seen.complete)
            && record.validation.first().is_some_and(is_brief);
        let first_round = Validation::new(record).steps_between_rounds().map_or(0, |steps| steps + 1);
        SidePlan {
            training,
            others: if probes.is_empty() { training } else { span(&probes, epoch_s / 3.0, 0.0) },
            timed_steps: baseline
                .map_or(0, |baseline| (2.0 * epoch_s / step_s(baseline)) as u64)
                .min(2 * training.batches),
            short_epoch: baseline.and_then(|it| it.loader()).map_or(0, |loader| loader.wave).max(2),
            whole_steps: if ends_soon { u64::MAX } else { first_round },
            checked_passes: (CHECKING_S / load_s).clamp(CHECKED_PASSES.0, CHECKED_PASSES.1) as u64,
            repeats_samples: knob::fills_memory(finalist) || standings.cache().is_some(),
            hurry_s,
            least_steps: 0,
            validation: Config::new(),
        }
    }

    /// The time to leave for the proof of a script's winner, if the budget still has it.
    pub fn proof_reserve_s(&self) -> f64 {
        let is_script = self.record.plan.workload.is_script();
        let winner = winners::candidates(self.standings).into_iter().next().or(self.standings.baseline());
        let Some(winner) = winner.filter(|_| is_script && self.affords(self.launch_s())) else { return 0.0 };
        let plan = self.proof_plan(&winner.trial.config);
        let side_s = |entry: &Entry| {
            let epoch = entry.outcome().loader().and_then(|loader| loader.batches_per_epoch);
            let steps = plan.timed_steps.max(2 * plan.training.batches.min(epoch.unwrap_or(u64::MAX)));
            steps as f64 * step_s(entry.outcome())
                + plan.hurry_s
                + entry.outcome().compile_s().unwrap_or(0.0) / 2.0
        };
        LAUNCH_MARGIN * self.launch_s() + self.standings.baseline().map_or(0.0, side_s) + side_s(winner)
    }

    /// A side reports only at its end, so its silence may be as long as all of it.
    pub fn proof_timeouts(&self, config: &Config, hurry_s: f64) -> Timeouts {
        let total = self
            .timeouts(Purpose::Proof, config)
            .total
            .saturating_add(Duration::from_secs_f64(PATIENCE * hurry_s));
        Timeouts { total, silence: total }
    }
}

fn step_s(trial: &Outcome) -> f64 {
    trial.step_s().unwrap_or(EPOCH_S).max(1e-6)
}

/// Whole waves for each of `trials`, after the batches that any of them can have loaded ahead. The first
/// trial takes `seconds` for the laps.
fn span(trials: &[&Outcome], seconds: f64, period: f64) -> Span {
    let loaders = || trials.iter().filter_map(|trial| trial.loader());
    let multiple =
        |one: u64, other: u64| (1..=other).map(|times| times * one).find(|it| it % other == 0).unwrap_or(one);
    let wave = loaders().map(|loader| loader.wave.max(1)).fold(1, multiple);
    let queue = loaders().map(|loader| loader.queue).max().unwrap_or(0);
    let steps = trials.first().map_or(1.0, |first| seconds / step_s(first));
    let steps = if period <= STRETCH_FOR_PERIOD * steps { steps.max(period) } else { steps }.ceil() as u64;
    let lap = (steps / LAPS).max(1).next_multiple_of(wave);
    let (warm_up, laps) = (queue.max(2).next_multiple_of(wave), steps.div_ceil(lap).max(FEWEST_LAPS));
    let batches = warm_up + lap * laps + queue;
    let epoch = loaders().next().and_then(|loader| loader.batches_per_epoch);
    let whole = epoch.filter(|&epoch| epoch as f64 <= STRETCH_FOR_EPOCH * batches as f64);
    Span { warm_up, lap, laps, batches: whole.unwrap_or(0).max(batches) }
}
