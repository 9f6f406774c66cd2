//! The validation losses of a run of `verify --quality`, and the reasons to end such a run early.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::policy::quality::{EARLIEST_DROP, RECENT_POINTS, SAME_RATE, SAME_SAMPLES};
use crate::protocol::quality::{HELD_OUT_SOURCE, Learning, Traits, ValidationLoss};
use crate::stats::{interpolate, mean, median};

/// A learning rate is kept each time that the samples have grown by this factor.
const RATE_SPACING: f64 = 1.03;
/// A curve of more losses than this is thinned to half as many.
const MOST_LOSSES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// Of all the data on which the script validates.
    pub losses: Vec<ValidationLoss>,
    /// By the samples so far.
    pub learning_rates: Vec<(f64, f64)>,
    pub samples: u64,
    pub seconds: f64,
    pub traits: Traits,
    /// `None` for a run that has failed.
    pub end: Option<RunEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunEnd {
    Script,
    /// The run has had its time or its samples.
    Limit,
    ClearLoser,
    /// Its learning rate has left the course that the baseline's takes in samples.
    OtherSchedule,
    /// The script validates, but computes no loss there.
    NoLoss,
    /// Samples were held out, but the script has a validation loss of its own.
    OwnLoss,
}

/// When to end a run before its script does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunLimits {
    pub seconds: Option<f64>,
    pub samples: Option<f64>,
    /// The run has held-out samples, and only their loss counts.
    pub holds_out: bool,
    /// It may still turn out that the script has a validation loss, or that it has none.
    pub may_switch: bool,
    pub leader: Option<Leader>,
    /// The learning rates to keep to, by samples.
    pub schedule: Option<Vec<(f64, f64)>>,
}

/// The baseline's losses, which a run may fall too far behind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leader {
    pub source: String,
    /// By samples.
    pub losses: Vec<(f64, f64)>,
    pub job_samples: f64,
    /// A loss that ends this much above the last of them is surely worse.
    pub clear_gap: f64,
}

impl Curve {
    /// Says whether the run is over.
    pub fn take(&mut self, progress: Learning, limits: &RunLimits) -> bool {
        let Learning { samples, seconds, learning_rate, mut losses, traits, has_ended } = progress;
        (self.samples, self.seconds, self.traits) = (samples, seconds, traits);
        let is_due = self.learning_rates.last().is_none_or(|last| samples as f64 >= RATE_SPACING * last.0);
        self.learning_rates.extend(learning_rate.filter(|_| is_due).map(|rate| (samples as f64, rate)));
        let has_own_loss = losses.iter().any(|it| it.source != HELD_OUT_SOURCE);
        losses.retain(|it| (it.source == HELD_OUT_SOURCE) == limits.holds_out);
        let has_validated = !losses.is_empty();
        self.losses.extend(losses);
        if self.losses.len() > MOST_LOSSES {
            self.thin();
        }
        self.end = match () {
            () if limits.may_switch && limits.holds_out && has_own_loss => Some(RunEnd::OwnLoss),
            () if has_ended => Some(RunEnd::Script),
            () if limits.may_switch
                && !limits.holds_out
                && traits.validates_without_loss
                && self.losses.is_empty() =>
            {
                Some(RunEnd::NoLoss)
            }
            () if limits.seconds.is_some_and(|most| seconds >= most) => Some(RunEnd::Limit),
            () if limits.samples.is_some_and(|most| samples as f64 > most) => Some(RunEnd::Limit),
            () if is_due && limits.schedule.as_ref().is_some_and(|rates| !self.keeps_to(rates)) => {
                Some(RunEnd::OtherSchedule)
            }
            () if has_validated && limits.leader.as_ref().is_some_and(|it| self.cannot_catch_up(it)) => {
                Some(RunEnd::ClearLoser)
            }
            () => None,
        };
        self.end.is_some()
    }

    /// The data to judge by: that which is validated on repeatedly, unlike a test set, and has the highest loss,
    /// unlike a part of the training data.
    pub fn main_source(&self) -> Option<&str> {
        let rank = |source: &str| {
            let losses: Vec<f64> = self.of_source(source).iter().map(|it| it.loss).collect();
            (losses.len() > 1, mean(&losses[losses.len() / 2..]).unwrap_or(f64::MIN))
        };
        let sources: BTreeSet<&str> = self.losses.iter().map(|it| it.source.as_str()).collect();
        let ranked = sources.into_iter().map(|source| (rank(source), source));
        ranked.max_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, source)| source)
    }

    /// Leaves out a pass over only a part of that data, whose loss does not compare with the others.
    pub fn of_source(&self, source: &str) -> Vec<&ValidationLoss> {
        let mut own: Vec<&ValidationLoss> = self.losses.iter().filter(|it| it.source == source).collect();
        let usual = median(&own.iter().map(|it| it.samples as f64).collect::<Vec<_>>()).unwrap_or(0.0);
        own.retain(|it| it.samples as f64 >= (1.0 - SAME_SAMPLES) * usual);
        own
    }

    /// Whether each learning rate lies among the `wanted` ones of about the same samples.
    pub fn keeps_to(&self, wanted: &[(f64, f64)]) -> bool {
        let (Some(&(update, _)), Some(&(end, _))) = (self.learning_rates.first(), wanted.last()) else {
            return true;
        };
        let slack = SAME_RATE * wanted.iter().map(|&(_, rate)| rate).fold(0.0, f64::max);
        self.learning_rates.iter().filter(|&&(samples, _)| samples <= end).all(|&(samples, rate)| {
            // A rate is reported one update late, and an update may have many samples.
            let (from, to) = (samples / RATE_SPACING.powi(2) - 2.0 * update, samples * RATE_SPACING.powi(2));
            let between = wanted.iter().filter(|(at, _)| (from..to).contains(at)).map(|&(_, rate)| rate);
            let near: Vec<f64> = between.chain([from, to].map(|at| interpolate(wanted, at))).collect();
            near.iter().any(|other| rate <= other + slack) && near.iter().any(|other| rate >= other - slack)
        })
    }

    /// Whether it would end clearly worse even if it kept its best recent pace, and also gained all that the baseline
    /// has yet to gain, as from a lower learning rate.
    fn cannot_catch_up(&self, Leader { source, losses, job_samples, clear_gap }: &Leader) -> bool {
        let own = self.of_source(source);
        let Some((recent, &(_, goal))) = own.last_chunk::<RECENT_POINTS>().zip(losses.last()) else {
            return false;
        };
        let samples = recent[RECENT_POINTS - 1].trained_samples as f64;
        let pace = |pair: &[&ValidationLoss]| {
            (pair[0].loss - pair[1].loss) / (pair[1].trained_samples - pair[0].trained_samples).max(1) as f64
        };
        let own_gain = recent.windows(2).map(pace).fold(0.0, f64::max) * (job_samples - samples);
        let baselines_gain = (interpolate(losses, samples) - goal).max(0.0);
        let least = recent.iter().map(|it| it.loss).fold(f64::MAX, f64::min);
        (EARLIEST_DROP..1.0 - SAME_SAMPLES).contains(&(samples / job_samples))
            && least - own_gain - baselines_gain > goal + clear_gap
    }

    /// Drops every second loss of each source, and keeps its last.
    fn thin(&mut self) {
        let mut kept_latest = BTreeSet::new();
        self.losses.reverse();
        self.losses.retain(|it| !kept_latest.remove(&it.source) && kept_latest.insert(it.source.clone()));
        self.losses.reverse();
    }
}
