//! Tests a candidate's last loss against the baseline's: for being as good within a margin, and for being worse.

use serde::Serialize;
use strum::IntoStaticStr;

use super::runs::Seeds;
use crate::policy::quality::{
    DEVIATION_DOUBT, LEAST_MARGIN, MARGIN_DEVIATIONS, MOST_SEEDS, ONE_SIDED_ERROR, RECENT_POINTS, WIDEST_GAP,
    WIDEST_MARGIN,
};
use crate::policy::ranking::DEVIATIONS;
use crate::stats::{mean, student};

/// Student's t with this many degrees of freedom is the normal distribution.
const KNOWN_DEVIATION: usize = 10_000;

/// The better comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum QualityVerdict {
    AsGood,
    Unknown,
    Worse,
}

/// What the baseline's seeds say about the differences that matter.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub deviation: f64,
    freedom: usize,
    seeds: usize,
    /// What training has taken off the loss.
    progress: f64,
    least_margin: f64,
    /// The most that a gap may be as it was measured.
    widest_gap: f64,
}

impl Noise {
    /// `None` with a single seed. `first_loss` is that of the first training step.
    pub fn of(baseline: &Seeds, first_loss: Option<f64>) -> Option<Self> {
        let (deviation, freedom) = baseline.deviation()?;
        let losses: Vec<f64> = baseline.mean_curve().iter().map(|point| point.loss).collect();
        let start = first_loss.map_or(losses[0], |first| first.max(losses[0]));
        let progress = start - losses.iter().copied().fold(f64::MAX, f64::min);
        let least_margin = LEAST_MARGIN * baseline.last_loss().abs().min(progress);
        let widest_gap = WIDEST_GAP * baseline.last_loss().abs();
        Some(Self { deviation, freedom, seeds: baseline.0.len(), progress, least_margin, widest_gap })
    }

    /// Without that, a candidate that learns nothing would pass for as good.
    pub fn shows_learning(&self) -> bool {
        self.progress > MARGIN_DEVIATIONS * self.deviation
    }

    /// A difference that no noise explains.
    pub fn clear_gap(&self) -> f64 {
        2.0 * (MARGIN_DEVIATIONS * self.deviation).max(self.least_margin)
    }
}

/// How far a candidate's loss lies above the baseline's.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub last: f64,
    /// The same against only the baseline's runs with its own seeds, which have had their samples in the same order.
    paired: f64,
    /// The least at its recent validations.
    least_recent: f64,
    /// How much its own loss jumps from one validation to the next, as with a learning rate that is too high.
    jitter: f64,
    seeds: usize,
}

impl Gap {
    pub fn between(candidate: &Seeds, baseline: &Seeds) -> Self {
        let share = candidate.last_share().min(baseline.last_share());
        let shares = candidate.recent_shares(share, 2 * RECENT_POINTS - 1);
        let gaps: Vec<f64> = shares.iter().map(|&at| candidate.loss_at(at) - baseline.loss_at(at)).collect();
        // A second difference has no trend, and six times the variance of its terms.
        let bends: Vec<f64> = gaps.windows(3).map(|it| (it[0] - 2.0 * it[1] + it[2]).powi(2) / 6.0).collect();
        let seeds = candidate.0.len();
        Self {
            last: gaps[0],
            paired: candidate
                .with_seeds_of(baseline)
                .zip(baseline.with_seeds_of(candidate))
                .map_or(gaps[0], |(own, other)| own.loss_at(share) - other.loss_at(share)),
            least_recent: gaps.iter().take(RECENT_POINTS).copied().fold(f64::MAX, f64::min),
            jitter: (mean(&bends).unwrap_or(0.0) * seeds as f64).sqrt(),
            seeds,
        }
    }

    pub fn verdict(&self, noise: &Noise) -> QualityVerdict {
        let Noise { deviation, least_margin, .. } = *noise;
        let critical = |freedom| student(freedom, 2.0 * ONE_SIDED_ERROR).unwrap_or(f64::INFINITY);
        let (normal, estimated) = (critical(KNOWN_DEVIATION), critical(noise.freedom));
        let baselines = deviation.powi(2) / noise.seeds as f64;
        let error_with = |own_variance: f64| (baselines + own_variance / self.seeds as f64).sqrt();
        let steady_error = error_with(deviation.powi(2));
        let error = steady_error.max(error_with(self.jitter.powi(2) - baselines * self.seeds as f64));
        let surely_above = (self.last - estimated * error).max(self.least_recent - estimated * steady_error);
        // A margin in deviations moves with their estimate, so only the fixed margin needs Student's allowance.
        let margin = (MARGIN_DEVIATIONS * deviation).min(WIDEST_MARGIN * noise.progress);
        // With many seeds, a gap just within the margin would pass although it is plain to see.
        let is_small = self.last.max(self.paired) <= deviation.min(noise.widest_gap).max(least_margin);
        let is_within = self.last + normal * error < margin || self.last + estimated * error < least_margin;
        if surely_above > deviation.max(least_margin) && self.paired > 0.0 {
            QualityVerdict::Worse
        } else if is_small && is_within {
            QualityVerdict::AsGood
        } else {
            QualityVerdict::Unknown
        }
    }

    /// Whether the candidate ends lower than noise could explain.
    pub fn is_a_lead(&self, noise: &Noise) -> bool {
        let error = noise.deviation * (1.0 / noise.seeds as f64 + 1.0 / self.seeds as f64).sqrt();
        self.last + DEVIATIONS * error < 0.0
    }

    /// Whether the verdict depends on how well the few seeds show the noise.
    pub fn is_in_doubt(&self, noise: &Noise) -> bool {
        let with = |factor: f64| self.verdict(&Noise { deviation: factor * noise.deviation, ..*noise });
        [DEVIATION_DOUBT, 1.0 / DEVIATION_DOUBT].into_iter().any(|factor| with(factor) != with(1.0))
    }

    /// The seeds on each side with which this gap would get a verdict.
    pub fn seeds_to_settle(&self, noise: &Noise) -> usize {
        let settles = |&seeds: &usize| {
            let freedom = noise.freedom / (noise.seeds - 1) * (seeds.max(noise.seeds) - 1);
            let noise = Noise { seeds: seeds.max(noise.seeds), freedom, ..*noise };
            Self { seeds, ..*self }.verdict(&noise) != QualityVerdict::Unknown
        };
        (self.seeds + 1..MOST_SEEDS).find(settles).unwrap_or(MOST_SEEDS)
    }
}
