//! Estimates how long a trial will take, and when to give up on it.

use std::time::Duration;

use super::Budget;
use crate::analysis::Entry;
use crate::journal::Purpose;
use crate::protocol::trial::Probe;
use crate::runner::Timeouts;
use crate::space::{Config, Value, knob};
use crate::stats::mean;
use crate::trial::meter::Effort;

/// What a trial is taken to need before any has been measured.
pub const GUESSED_TRIAL_S: f64 = 3.0;
/// The limits with no baseline to go by: a data set can take many minutes to build.
const DEFAULT_TOTAL_S: f64 = 7200.0;
const DEFAULT_SILENCE_S: f64 = 1800.0;
/// A knob's one-off cost, such as compiling, cannot be foreseen from the baseline.
const ONE_OFF_S: f64 = 900.0;
/// The validation probe reports only at its end, after searching and timing for up to this long.
const VALIDATION_S: f64 = 120.0;

fn timeouts(total_s: f64, silence_s: f64) -> Timeouts {
    let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    Timeouts { total: duration(total_s), silence: duration(silence_s), compiling: None }
}

pub fn default_timeouts(limit_s: Option<f64>) -> Timeouts {
    timeouts(limit_s.unwrap_or(DEFAULT_TOTAL_S), limit_s.unwrap_or(DEFAULT_SILENCE_S))
}

/// The user's limit is for a burst, which meets no validation, so it can only lengthen a long run's.
pub fn long_run_timeouts(limit_s: Option<f64>) -> Timeouts {
    default_timeouts(limit_s.filter(|&limit_s| limit_s > DEFAULT_SILENCE_S))
}

impl Budget<'_> {
    pub fn timeouts(&self, purpose: Purpose, config: &Config) -> Timeouts {
        if purpose.is_long() {
            return Timeouts {
                total: Duration::MAX,
                ..long_run_timeouts(self.record.plan.limits.trial_timeout_s)
            };
        }
        let Timeouts { total, silence, .. } = self.burst_timeouts(config);
        let more_s = if purpose == Purpose::Probe(Probe::Validation) { VALIDATION_S } else { 0.0 };
        timeouts(total.as_secs_f64() + more_s, silence.as_secs_f64() + more_s)
    }

    /// The user's limit, or one that a healthy trial of `config` stays far below.
    fn burst_timeouts(&self, config: &Config) -> Timeouts {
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
        let one_off = knob::one_off_costs(config).next().is_some();
        let pause_s = baseline.pause_per_epoch_s().unwrap_or(0.0);
        let silence_s =
            20.0 + 5.0 * (opening_s + pause_s) + 60.0 * step_s + if one_off { ONE_OFF_S } else { 0.0 };
        timeouts(4.0 * silence_s + 1000.0 * step_s, silence_s)
    }

    /// How long a confirmation run is expected to be timed for.
    fn repeat_window_s(&self) -> f64 {
        if self.record.runs_blocks() { Effort::CONFIRM.min_s } else { Effort::CONFIRM.max_s }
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

    /// A probe starts like a trial of `config`, and then needs a few steps or its least window.
    pub(super) fn probe_cost_s(&self, config: &Config) -> f64 {
        let known = self.standings.of_config(config);
        let Some(entry) = known.or(self.standings.baseline()) else { return 0.0 };
        let reading = entry.outcome().reading.as_ref();
        let timing_s = reading.map_or(0.0, |reading| reading.window_s.max(self.repeat_window_s()));
        let few_steps_s = 2.0 * entry.outcome().step_s().unwrap_or(0.0);
        self.repeat_cost_s(entry) - timing_s + few_steps_s.max(Effort::PROBE.min_s)
    }

    /// The mean time of the latest trials of the search.
    pub fn recent_trial_s(&self) -> f64 {
        let latest = self.standings.entries().iter().rev().take(10);
        mean(&latest.map(|entry| entry.outcome().own_time_s()).collect::<Vec<_>>()).unwrap_or(0.0)
    }
}
