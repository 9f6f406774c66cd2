//! Works out from the trials which steps both sides of the proof run, and what that will take.

use std::time::Duration;

use super::Budget;
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::{Entry, Workers, confirmation, simpler, winners};
use crate::journal::Purpose;
use crate::policy::confirmation::CLEAR_GAIN;
use crate::policy::rate::SETTLED_SHARE;
use crate::protocol::proof::{SidePlan, Span};
use crate::runner::Timeouts;
use crate::space::{Config, Effect, knob};
use crate::trial::{Outcome, periodic};

/// Each of the original's two timed epochs runs for this long, or for this share of a budget.
const EPOCH_S: f64 = 1.5;
const EPOCH_SHARE: f64 = 0.02;
/// Less is enough where the trials have shown a clear gain.
const CLEAR_GAIN_EPOCH_S: f64 = 1.0;
/// In a job of this many epochs, the first one's time hardly matters unless it pays a one-off cost.
const MANY_EPOCHS: f64 = 10.0;
/// Hurrying through the rest of the job gets this long, or this share. A script that is slow to start gets
/// more.
const HURRY_S: f64 = 4.0;
const HURRY_SHARE: f64 = 0.04;
/// Scripts that log their gradients do so at least once in this many steps, as a rule.
const GRADIENT_LOGGING_STEPS: u64 = 1024;
/// The laps grow to this many times their length in order to hold the loop's periodic work.
const STRETCH_FOR_PERIOD: f64 = 3.0;
/// They are this many times as long in an attempt that is to show whether memory goes on growing.
const STRETCH_FOR_GROWTH: f64 = 10.0;
/// An epoch that is no more than this many times the span is run whole.
const STRETCH_FOR_EPOCH: f64 = 1.3;
/// The original is timed over the same steps as the patch while that takes up to this many times as long as planned.
const LONGEST_ORIGINAL: f64 = 2.0;
/// The batches of a warm-up that the harness compares between the sides.
const CHECKED_BATCHES: u64 = 4;
const LAPS: u64 = 6;
const FEWEST_LAPS: u64 = 2;
/// The time for loading the checked batches of hurried epochs, and the range of their number.
const CHECKING_S: f64 = 1.0;
const CHECKED_PASSES: (f64, f64) = (4.0, 64.0);
const CHECKS_PER_DOUBLING: u64 = 4;
/// A launch that ends at the deadline has cost its time for nothing.
const LAUNCH_MARGIN: f64 = 1.3;
/// A side may take this many times the time for hurrying, since it has to get as far as the other.
const PATIENCE: f64 = 30.0;

impl Budget<'_> {
    pub fn proof_plan(&self, finalist: &Config, is_long: bool) -> SidePlan {
        let Self { record, standings, .. } = *self;
        let winner = standings.of_config(finalist);
        let trials: Vec<&Outcome> =
            standings.baseline().into_iter().chain(winner).map(Entry::outcome).collect();
        let epoch_s = self.epoch_s(finalist);
        let training_s = if is_long { STRETCH_FOR_GROWTH * epoch_s } else { epoch_s };
        let hurry_s = self.within_budget(HURRY_S.max(self.launch_s() / 2.0), HURRY_SHARE);
        let period = periodic::period(&record.periodic_work()).unwrap_or(0);
        let training = span(&trials, training_s, period as f64);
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
        // Late in the job, a change that adds no code, keeps no data and rounds as before has little to go wrong.
        let changes = record.plan.changes(finalist);
        let is_plain = record.plan.axes.iter().all(|axis| {
            !changes.contains_key(&axis.name) || axis.effect == Effect::None && !simpler::is_costly(axis)
        });
        let has_many_epochs = standings.job_epochs().is_some_and(|epochs| epochs >= MANY_EPOCHS);
        let has_one_off_cost = knob::one_off_costs(finalist).next().is_some() || standings.cache().is_some();
        let is_first_minor = has_many_epochs && !has_one_off_cost && period == 0;
        // A frozen weight has no gradient to give to a reader that comes only now and then.
        let freezes = changes.contains_key(knob::FREEZE_UNTRAINED);
        let checked_passes = if is_plain {
            CHECKED_PASSES.0
        } else {
            (CHECKING_S / load_s).clamp(CHECKED_PASSES.0, CHECKED_PASSES.1)
        };
        SidePlan {
            training,
            first_laps: if is_first_minor { 1 } else { u64::MAX },
            others: if probes.is_empty() { training } else { span(&probes, epoch_s / 3.0, 0.0) },
            timed_steps: baseline
                .map_or(0, |baseline| (2.0 * training_s / step_s(baseline)) as u64)
                .min(2 * training.batches),
            short_epoch: baseline.and_then(|it| it.loader()).map_or(0, |loader| loader.wave).max(2),
            whole_steps: if ends_soon && (!is_plain || !has_many_epochs) { u64::MAX } else { first_round },
            uncut_steps: if freezes { GRADIENT_LOGGING_STEPS } else { 0 },
            checked_passes: checked_passes as u64,
            checks_per_doubling: if is_plain { 1 } else { CHECKS_PER_DOUBLING },
            repeats_samples: knob::fills_memory(finalist) || standings.cache().is_some(),
            hurry_s: if freezes { 2.0 * hurry_s } else { hurry_s },
            least_steps: 0,
            validation: Config::new(),
        }
    }

    /// The original needs none of the long warm-up of a patch with many workers. Where that would take long, it times
    /// only the first of the `common` steps, provided that all steps are alike.
    pub fn span_of_original(&self, finalist: &Config, common: Span) -> Span {
        let Some(baseline) = self.standings.baseline().map(Entry::outcome) else { return common };
        let epoch_s = self.epoch_s(finalist);
        let own = span(&[baseline], epoch_s, 0.0);
        let warm_up = own.warm_up.max(common.warm_up.min(CHECKED_BATCHES));
        let is_long =
            common.in_laps(common.laps as usize).end as f64 * step_s(baseline) > LONGEST_ORIGINAL * epoch_s;
        let is_shorter = warm_up + own.lap * own.laps < common.warm_up + common.lap * common.laps;
        let shapes = self.record.inspected().and_then(|first| first.inspection.as_ref()?.shapes.as_ref());
        let are_alike = self.record.periodic_work().is_empty()
            && baseline.loader().is_none_or(|loader| loader.sample_size.is_none())
            && shapes.is_none_or(|shapes| shapes.distinct <= 1);
        if is_long && is_shorter && are_alike {
            Span { warm_up, batches: common.batches, ..own }
        } else {
            common
        }
    }

    fn epoch_s(&self, finalist: &Config) -> f64 {
        let speedup = confirmation::standing(self.record, finalist).speedup;
        let is_clear = speedup.is_some_and(|speedup| speedup.low > CLEAR_GAIN);
        self.within_budget(if is_clear { CLEAR_GAIN_EPOCH_S } else { EPOCH_S }, EPOCH_SHARE)
    }

    fn within_budget(&self, seconds: f64, share: f64) -> f64 {
        self.record.plan.search.budget_s.map_or(seconds, |all| seconds.min(share * all))
    }

    /// The time to leave for the proof of a script's winner, if the budget still has it.
    pub fn proof_reserve_s(&self) -> f64 {
        let is_script = self.record.plan.workload.is_script();
        let winner = winners::candidates(self.standings).into_iter().next().or(self.standings.baseline());
        let Some(winner) = winner.filter(|_| is_script && self.affords(self.launch_s())) else { return 0.0 };
        let plan = self.proof_plan(&winner.trial.config, false);
        let side_s = |entry: &Entry, span: Span| {
            let loader = entry.outcome().loader().cloned().unwrap_or_default();
            let real = (span.in_laps(span.laps as usize).end + loader.queue).min(span.batches);
            let steps = plan.timed_steps.max(2 * real.min(loader.batches_per_epoch.unwrap_or(u64::MAX)));
            steps as f64 * step_s(entry.outcome())
                + plan.hurry_s
                + entry.outcome().compile_s().unwrap_or(0.0) / 2.0
        };
        let original_s = self
            .standings
            .baseline()
            .map_or(0.0, |entry| side_s(entry, self.span_of_original(&winner.trial.config, plan.training)));
        LAUNCH_MARGIN * self.launch_s() + original_s + side_s(winner, plan.training)
    }

    /// A side reports only at its end, so its silence may be as long as all of it.
    pub fn proof_timeouts(&self, config: &Config, hurry_s: f64) -> Timeouts {
        let total = self
            .timeouts(Purpose::Proof, config)
            .total
            .saturating_add(Duration::from_secs_f64(PATIENCE * hurry_s));
        Timeouts { total, silence: total, compiling: None }
    }
}

fn step_s(trial: &Outcome) -> f64 {
    trial.step_s().unwrap_or(EPOCH_S).max(1e-6)
}

/// The steps that arrive together, and those that were loaded ahead. Neither matters for workers that the trial found
/// to keep up with ease, and so did not wait for.
fn wave_and_queue(trial: &Outcome) -> (u64, u64) {
    let loader = trial.loader().cloned().unwrap_or_default();
    let is_short =
        trial.reading.as_ref().is_some_and(|reading| (reading.steps.end as u64) < loader.queue + loader.wave);
    match loader.accumulation.filter(|_| is_short && trial.wait_share() < Some(SETTLED_SHARE)) {
        Some(accumulation) => (accumulation.max(1), 0),
        None => (loader.wave.max(1), loader.queue),
    }
}

/// Whole waves for each of `trials`, after the batches that any of them can have loaded ahead. The first
/// trial takes `seconds` for the laps.
fn span(trials: &[&Outcome], seconds: f64, period: f64) -> Span {
    let loaders = || trials.iter().filter_map(|trial| trial.loader());
    let multiple =
        |one: u64, other: u64| (1..=other).map(|times| times * one).find(|it| it % other == 0).unwrap_or(one);
    let wave = trials.iter().map(|trial| wave_and_queue(trial).0).fold(1, multiple);
    let queue = trials.iter().map(|trial| wave_and_queue(trial).1).max().unwrap_or(0);
    let steps = trials.first().map_or(1.0, |first| seconds / step_s(first));
    let steps = if period <= STRETCH_FOR_PERIOD * steps { steps.max(period) } else { steps }.ceil() as u64;
    let lap = (steps / LAPS).max(1).next_multiple_of(wave);
    let (warm_up, laps) = (queue.max(2).next_multiple_of(wave), steps.div_ceil(lap).max(FEWEST_LAPS));
    let batches = warm_up + lap * laps + queue;
    let epoch = loaders().next().and_then(|loader| loader.batches_per_epoch);
    let whole = epoch.filter(|&epoch| epoch as f64 <= STRETCH_FOR_EPOCH * batches as f64);
    Span { warm_up, lap, laps, batches: whole.unwrap_or(0).max(batches) }
}
