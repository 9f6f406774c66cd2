//! Says from the baseline's runs when another run can be ended.

use super::Quality;
use super::candidates::batch_ratio;
use crate::analysis::Standings;
use crate::journal::Record;
use crate::policy::quality::SAME_SAMPLES;
use crate::space::Config;
use crate::trial::curve::{Leader, RunLimits};

/// A seed that runs beside the baseline's first gets this many times its time, so that it gets as far.
const LATER_SEEDS_TIME: f64 = 1.3;

impl Quality<'_> {
    pub fn limits(record: &Record, standings: &Standings, config: &Config, seed: u64) -> RunLimits {
        let Some(plan) = &record.quality else { return RunLimits::default() };
        let none = RunLimits { holds_out: plan.held_out.is_some(), ..RunLimits::default() };
        let Some(quality) = Quality::of(record, standings) else {
            let factor = if seed == 0 { 1.0 } else { LATER_SEEDS_TIME };
            let seconds = plan.baseline_s.map(|seconds| factor * seconds);
            return RunLimits { seconds, may_switch: !plan.has_switched, ..none };
        };
        let samples = Some((1.0 + SAME_SAMPLES) * quality.reference.samples);
        if *config == record.plan.baseline {
            return RunLimits { samples: samples.filter(|_| !quality.reference.is_whole()), ..none };
        }
        let may_leave_schedule = quality.reference.curve.traits.schedules_each_update
            && batch_ratio(record, config) != 1.0
            && quality.schedule_factor(config).is_some();
        RunLimits {
            samples,
            // A later seed is there to show the scatter, of which a bad run is a part.
            leader: quality.leader().filter(|_| seed == 0),
            schedule: may_leave_schedule.then(|| quality.learning_rates(config)),
            ..none
        }
    }

    fn leader(&self) -> Option<Leader> {
        Some(Leader {
            source: self.reference.source.to_owned(),
            losses: self.baseline.mean_curve().iter().map(|it| (it.samples as f64, it.loss)).collect(),
            job_samples: self.job_samples()?,
            clear_gap: self.noise.filter(|noise| noise.shows_learning())?.clear_gap(),
        })
    }
}
