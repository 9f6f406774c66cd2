//! What training costs under one configuration.

use super::Workers;
use crate::space::Config;
use crate::space::knob::{self, OneOffCost};
use crate::trial::Outcome;

/// Samples stand for steps where they cannot be counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    pub sample_s: f64,
    pub compile_s: f64,
    /// What the first epoch takes beyond the others, to fill a cache or start persistent workers.
    pub first_epoch_s: f64,
}

impl Costs {
    pub fn total_s(&self, samples: f64) -> f64 {
        self.compile_s + self.first_epoch_s + samples * self.sample_s
    }
}

/// What a fix that fills memory costs a script, over all its ranks, as the fix's detector has measured it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filling {
    cost: OneOffCost,
    pub bytes: u64,
    /// What filling adds to the mean sample, with one worker on each rank.
    sample_s: f64,
    /// More workers would only take turns on the cores.
    useful_workers: f64,
}

impl Filling {
    pub fn all(inspected: &Outcome, cores: usize) -> Vec<Self> {
        let (Some(found), ranks) = (inspected.inspection.as_ref(), inspected.rank_count()) else {
            return Vec::new();
        };
        let computing = found.loading.as_ref().map_or(1.0, |loading| loading.computing_share);
        let fillings = found.waste.iter().filter_map(|waste| {
            Some(Self {
                cost: knob::one_off_cost(waste.kind.fix()?.0).filter(|cost| cost.fills_memory)?,
                bytes: waste.memory_bytes.min(waste.limit_bytes) * ranks,
                // Each rank has to read every sample once, which takes it as many epochs as there are ranks.
                sample_s: waste.kept_share() * waste.step_s? / inspected.samples_per_step()? * ranks as f64,
                useful_workers: (cores as f64 / ranks as f64 / computing).max(1.0),
            })
        });
        fillings.collect()
    }

    pub fn is_paid_by(&self, config: &Config) -> bool {
        config.get(self.cost.knob).is_some_and(self.cost.is_paid_by)
    }

    /// What filling adds to the first epoch of a job with the workers of `trial`.
    pub fn seconds(&self, trial: &Outcome) -> f64 {
        let readers = (Workers::of(trial).count().max(1) as f64).min(self.useful_workers);
        trial.samples_per_epoch().unwrap_or(0.0) * self.sample_s / readers
    }
}
