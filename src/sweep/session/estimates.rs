//! Estimates from the baseline how long a trial may take, and how much time confirmation needs.

use super::Session;
use crate::analysis::Entry;
use crate::runner::Timeouts;
use crate::space::{Config, Value, knob};
use crate::policy::confirmation::LOOKS;
use crate::sweep::budget::{default_timeouts, timeouts};
use crate::trial::meter::Effort;

/// The search keeps at least this share of the time, even if confirmation then does not fit.
const SEARCH_SHARE: f64 = 0.25;
/// Compiling, or filling a cache, cannot be foreseen from the baseline.
const ONE_OFF_S: f64 = 900.0;

impl Session<'_> {
    /// The user's limit, or one that a healthy trial of `config` stays far below.
    pub fn timeouts(&self, config: &Config) -> Timeouts {
        let plan = &self.record.plan;
        let baseline =
            self.standings.baseline().map(Entry::outcome).filter(|_| plan.limits.trial_timeout_s.is_none());
        let Some((baseline, step_s)) = baseline.and_then(|outcome| Some((outcome, outcome.step_s()?))) else {
            return default_timeouts(plan.limits.trial_timeout_s);
        };
        let growth = |name| {
            let number = |config: &Config| config.get(name).and_then(Value::as_number);
            number(config).zip(number(&plan.baseline)).map_or(1.0, |(now, before)| (now / before).max(1.0))
        };
        let step_s = step_s * growth(knob::BATCH_SIZE) * growth(knob::IMAGE_SIZE).powi(2);
        let opening_s =
            baseline.startup_s.unwrap_or(0.0) + baseline.steps.first().map_or(0.0, |step| step.duration_s);
        let compiles = config.get(knob::COMPILE).is_some_and(|mode| mode.as_bool() != Some(false));
        let one_off = compiles || knob::caches_samples(config);
        let pause_s = baseline.pause_per_epoch_s().unwrap_or(0.0);
        let silence_s =
            20.0 + 5.0 * (opening_s + pause_s) + 60.0 * step_s + if one_off { ONE_OFF_S } else { 0.0 };
        timeouts(4.0 * silence_s + 1000.0 * step_s, silence_s)
    }

    /// How long a confirmation run is expected to be timed for.
    pub fn repeat_window_s(&self) -> f64 {
        if self.runs_blocks() { Effort::CONFIRM.min_s } else { Effort::CONFIRM.max_s }
    }

    /// What one confirmation run of `entry` will take.
    pub fn repeat_cost_s(&self, entry: &Entry) -> f64 {
        let outcome = entry.outcome();
        let longest_s = self.repeat_window_s();
        let longer_s =
            outcome.reading.as_ref().map_or(0.0, |reading| (longest_s - reading.window_s).max(0.0));
        let cost_s = outcome.own_time_s().max(0.0) + longer_s;
        // Most of a compilation comes from the cache the second time.
        cost_s - 0.75 * outcome.compile_s().unwrap_or(0.0).min(cost_s)
    }

    /// What starting the script took, before the trials that share it.
    pub fn launch_s(&self) -> f64 {
        self.record.trials.first().map_or(0.0, |trial| trial.outcome.launch_s)
    }

    /// The time that the search has to leave for the fewest rounds that can prove a gain, and for the proof
    /// of the patch if that fits too.
    pub fn reserve_s(&self) -> f64 {
        let (Some(budget_s), Some(baseline)) = (self.record.plan.search.budget_s, self.standings.baseline())
        else {
            return 0.0;
        };
        if self.record.plan.is_replay() {
            return 0.0;
        }
        let baseline_s = self.repeat_cost_s(baseline);
        let mut costs: Vec<f64> = self.candidates().iter().map(|entry| self.repeat_cost_s(entry)).collect();
        if costs.is_empty() {
            costs.push(baseline_s);
        }
        // With all the cores, the workload has to be started once more.
        let launch_s = self.record.environment.machine.share.map_or(0.0, |_| baseline.outcome().wall_s);
        let rounds = |count: usize| {
            launch_s + 1.05 * LOOKS[0] as f64 * (baseline_s + costs[..count].iter().sum::<f64>())
        };
        let room_s = (1.0 - SEARCH_SHARE) * (budget_s - baseline.outcome().wall_s);
        let needs = (1..=costs.len()).rev().map(|count| rounds(count) + self.proof_reserve_s());
        needs.chain([rounds(1)]).find(|&needed_s| needed_s <= room_s).unwrap_or(0.0)
    }
}
