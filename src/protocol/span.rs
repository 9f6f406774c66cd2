//! The totals of consecutive steps, which is how a long run is reported and stored.

use serde::{Deserialize, Serialize};

use super::trial::Step;

/// Consecutive steps, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    pub samples: u64,
    /// The time of the steps that gave `samples`.
    pub train_s: f64,
    /// The part of `train_s` spent waiting for batches.
    pub wait_s: f64,
    /// Validation, and whatever else happens between epochs.
    pub paused_s: f64,
    /// The first step, and those that compiled something. Their samples are not counted.
    pub one_off_s: f64,
    /// The epochs that ended.
    pub epochs: u64,
}

impl Span {
    pub fn of_step(step: &Step, first: bool) -> Self {
        let (paused_s, epochs) = (step.paused_s, u64::from(step.epoch_start && !first));
        let rest = Self { paused_s, epochs, ..Self::default() };
        if first || step.one_off {
            return Self { one_off_s: step.duration_s, ..rest };
        }
        Self { samples: step.samples, train_s: step.duration_s, wait_s: step.wait_s, ..rest }
    }

    pub fn total(spans: &[Self]) -> Self {
        spans.iter().fold(Self::default(), |sum, span| Self {
            samples: sum.samples.saturating_add(span.samples),
            train_s: sum.train_s + span.train_s,
            wait_s: sum.wait_s + span.wait_s,
            paused_s: sum.paused_s + span.paused_s,
            one_off_s: sum.one_off_s + span.one_off_s,
            epochs: sum.epochs.saturating_add(span.epochs),
        })
    }

    pub fn wall_s(&self) -> f64 {
        self.train_s + self.paused_s + self.one_off_s
    }

    pub fn per_s(&self) -> Option<f64> {
        Some(self.samples as f64 / self.train_s).filter(|per_s| per_s.is_normal() && *per_s > 0.0)
    }
}
