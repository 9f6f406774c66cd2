//! A rate with its interval, and the moments behind it.

use crate::policy::rate::BETWEEN_RUNS;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Work per second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub per_s: f64,
    /// The 95% interval; `None` when there was one value only.
    pub interval: Option<(f64, f64)>,
}

impl Rate {
    pub fn bare(per_s: f64) -> Self {
        Self { per_s, interval: None }
    }

    /// Total work over total time for blocks of `(work, seconds)`. A mean of the blocks' own rates
    /// would hide stalls. The interval is the ratio estimator's, on a log scale.
    pub fn of_blocks(blocks: &[(f64, f64)]) -> Option<Self> {
        let (work, seconds) = blocks.iter().fold((0.0, 0.0), |sum, b| (sum.0 + b.0, sum.1 + b.1));
        let per_s = work / seconds;
        if !per_s.is_normal() || per_s < 0.0 {
            return None;
        }
        let count = blocks.len() as f64;
        let residuals: Vec<f64> = blocks.iter().map(|(w, s)| (s - w / per_s) * count / seconds).collect();
        // Capped so that a wild burst still has a finite interval to store.
        let spread = half_width(&residuals, 0.05).map(|half| half.min(10.0).exp());
        Some(Self { per_s, interval: spread.map(|spread| (per_s / spread, per_s * spread)) })
    }

    /// Several runs of one configuration as one rate, in which a steady run counts for more.
    pub fn pooled(runs: &[Self]) -> Option<Self> {
        if let [] | [_] = runs {
            return runs.first().copied();
        }
        let weight = |run: &Self| run.run_noise().powi(-2);
        let weights: f64 = runs.iter().map(weight).sum();
        let per_s = (runs.iter().map(|run| weight(run) * run.per_s.ln()).sum::<f64>() / weights).exp();
        let spread = (2.0 / weights.sqrt()).exp();
        Some(Self { per_s, interval: Some((per_s / spread, per_s * spread)) })
    }

    /// How far another run's log rate is likely to lie from this one's: a standard deviation.
    pub fn run_noise(&self) -> f64 {
        BETWEEN_RUNS.hypot(self.margin() / 2.0)
    }

    pub fn scaled(self, factor: f64) -> Self {
        let interval = self.interval.map(|(low, high)| (low * factor, high * factor));
        Self { per_s: self.per_s * factor, interval }
    }

    pub fn low(&self) -> f64 {
        self.interval.map_or(self.per_s, |(low, _)| low)
    }

    pub fn high(&self) -> f64 {
        self.interval.map_or(self.per_s, |(_, high)| high)
    }

    /// Half the interval's width on a log scale, which is about a share of the rate.
    pub fn margin(&self) -> f64 {
        (self.high() / self.low()).ln() / 2.0
    }
}

/// The margin of a product or quotient of independent rates; `None` if one has no interval.
pub fn joint_margin(rates: impl IntoIterator<Item = Rate>) -> Option<f64> {
    let squares = rates.into_iter().map(|rate| rate.interval.map(|_| rate.margin().powi(2)));
    squares.sum::<Option<f64>>().map(f64::sqrt)
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)?;
    Some((sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0)
}

pub fn standard_deviation(values: &[f64]) -> Option<f64> {
    let centre = mean(values)?;
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (values.len() > 1).then(|| (squares / (values.len() - 1) as f64).sqrt())
}

/// The value at `x` on the straight lines through `points`, whose `x` ascend. Beyond them it is the nearest one's, and
/// with none it is NaN.
pub fn interpolate(points: &[(f64, f64)], x: f64) -> f64 {
    let (before, after) = points.split_at(points.partition_point(|point| point.0 <= x));
    match (before.last(), after.first()) {
        (Some(&(x0, y0)), Some(&(x1, y1))) => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
        (nearest, other) => nearest.or(other).map_or(f64::NAN, |point| point.1),
    }
}

/// Half the width of Student's interval for the mean, at the two-sided error rate `alpha`.
pub fn half_width(values: &[f64], alpha: f64) -> Option<f64> {
    let deviation = standard_deviation(values)?;
    Some(student(values.len() - 1, alpha)? * deviation / (values.len() as f64).sqrt())
}

/// The critical value of Student's t at the two-sided error rate `alpha`.
pub fn student(freedom: usize, alpha: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, freedom as f64).ok()?.inverse_cdf(1.0 - alpha / 2.0))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_distr::{Distribution, Normal};

    use super::*;

    #[test]
    fn a_stall_counts_in_full() {
        let rate = Rate::of_blocks(&[(10.0, 0.1), (10.0, 0.1), (10.0, 0.1), (10.0, 3.7)]).unwrap();
        assert!((rate.per_s - 10.0).abs() < 1e-9);
    }

    #[test]
    fn the_interval_covers_the_true_rate_95_times_in_100() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let seconds = Normal::new(0.5, 0.05).unwrap();
        let covers = |_: &i32| {
            let blocks: Vec<_> = (0..6).map(|_| (50.0, seconds.sample(&mut rng))).collect();
            let rate = Rate::of_blocks(&blocks).unwrap();
            (rate.low()..rate.high()).contains(&100.0)
        };
        assert!((1870..1930).contains(&(0..2000).filter(covers).count()));
    }

    #[test]
    fn no_time_or_no_work_is_no_rate() {
        assert_eq!(Rate::of_blocks(&[]), None);
        assert_eq!(Rate::of_blocks(&[(1.0, 0.0)]), None);
        assert_eq!(Rate::of_blocks(&[(0.0, 1.0)]), None);
    }
}
