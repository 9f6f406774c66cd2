//! How alike two points are expected to be: the covariance function and its hyperparameters.
//!
//! Each knob adds to a squared distance: a step for any change of value, and for an ordered knob a
//! term that grows with the gap. The covariance has a part in which knobs act alone, which carries
//! what one trial shows far across the space, and a part in which they act together.

use crate::space::{Axis, Point, Space};

/// Where the levels of an ordered knob lie between 0 and 1; `None` if it has no order to use.
///
/// Halfway between rank and logarithm, since speed follows ratios but a user's list also says which
/// differences matter.
pub fn positions(axis: &Axis) -> Option<Vec<f64>> {
    let values: Vec<f64> = axis.levels.iter().map(|level| level.as_number()).collect::<Option<_>>()?;
    let last = values.len().checked_sub(1).filter(|&last| last >= 2)?;
    let shift = if values[0] > 0.0 { 0.0 } else { values[1] - 2.0 * values[0] };
    let log = |level: usize| ((values[level] + shift) / (values[0] + shift)).ln();
    let place = |level: usize| {
        let rank = level as f64 / last as f64;
        let ratio = log(level) / log(last);
        if ratio.is_finite() { (rank + ratio) / 2.0 } else { rank }
    };
    Some((0..=last).map(place).collect())
}

/// The knobs that have more than one value, as coordinates.
#[derive(Clone, Debug)]
pub struct Geometry {
    axes: Vec<(usize, Option<Vec<f64>>)>,
}

impl Geometry {
    pub fn new(space: &Space) -> Self {
        let varied = space.axes().iter().enumerate().filter(|(_, axis)| axis.levels.len() > 1);
        Self { axes: varied.map(|(index, axis)| (index, positions(axis))).collect() }
    }

    pub fn locate(&self, point: &Point) -> Vec<f64> {
        let place = |(axis, places): &(usize, Option<Vec<f64>>)| {
            places.as_ref().map_or(point.0[*axis] as f64, |places| places[point.0[*axis]])
        };
        self.axes.iter().map(place).collect()
    }

    /// The kernel whose hyperparameters lie `scores` standard deviations from their log-normal
    /// priors' centres. `spread` is the expected standard deviation of the values.
    pub fn kernel(&self, scores: &[f64], spread: f64, noise: f64) -> Kernel {
        let value = |index: usize, centre: f64| centre * (PRIOR_SD * scores[index]).clamp(-9.0, 9.0).exp();
        // With more knobs, each is expected to matter less (Hvarfner, Hellsten and Nardi, 2024).
        let share = (4.0 / self.axes.len().max(1) as f64).min(1.0);
        let weights = self.axes.iter().enumerate().map(|(index, (_, places))| {
            let (step, slope) = if places.is_some() { (0.03, 2.0) } else { (0.5, 0.0) };
            let first = SHARED + 2 * index;
            Weights { step: value(first, step * share), slope: value(first + 1, slope * share) }
        });
        let variance = spread * spread;
        Kernel {
            together: value(0, 1.0 * variance),
            alone: value(1, variance * share / 4.0),
            noise: value(2, noise * noise),
            offset: variance,
            weights: weights.collect(),
        }
    }

    pub fn hyperparameters(&self) -> usize {
        SHARED + 2 * self.axes.len()
    }
}

/// The standard deviation of each hyperparameter's logarithm, before any data.
const PRIOR_SD: f64 = 1.3;
/// The hyperparameters that belong to no knob: two variances and the noise.
const SHARED: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Weights {
    step: f64,
    slope: f64,
}

impl Weights {
    fn terms(self, gap: f64) -> (f64, f64) {
        (if gap == 0.0 { 0.0 } else { self.step }, self.slope * gap * gap)
    }
}

/// A sum of rational quadratic kernels.
#[derive(Clone, Debug)]
pub struct Kernel {
    together: f64,
    alone: f64,
    /// The variance of the unknown overall level.
    offset: f64,
    /// The variance between repeats of a trial, beyond what each burst reports.
    pub noise: f64,
    weights: Vec<Weights>,
}

impl Kernel {
    pub fn covariance(&self, a: &[f64], b: &[f64]) -> f64 {
        let (mut distance, mut alone) = (0.0, 0.0);
        for ((weights, a), b) in self.weights.iter().zip(a).zip(b) {
            let (step, slope) = weights.terms(a - b);
            distance += step + slope;
            alone += 1.0 / (1.0 + step + slope);
        }
        self.offset + self.alone * alone + self.together / (1.0 + distance / 2.0).powi(2)
    }

    /// Adds `factor` times the derivative of the covariance by each score to `gradient`.
    pub fn add_gradient(&self, a: &[f64], b: &[f64], factor: f64, gradient: &mut [f64]) {
        let factor = factor * PRIOR_SD;
        let terms = || self.weights.iter().zip(a).zip(b).map(|((weights, a), b)| weights.terms(a - b));
        let near = 1.0 / (1.0 + terms().map(|(step, slope)| step + slope).sum::<f64>() / 2.0);
        gradient[0] += factor * self.together * near * near;
        for (index, (step, slope)) in terms().enumerate() {
            let own = 1.0 / (1.0 + step + slope);
            let by_distance = -factor * (self.together * near.powi(3) + self.alone * own * own);
            gradient[1] += factor * self.alone * own;
            gradient[SHARED + 2 * index] += by_distance * step;
            gradient[SHARED + 2 * index + 1] += by_distance * slope;
        }
    }

    /// Adds the gradient of the noise on the diagonal, times `factor`.
    pub fn add_noise_gradient(&self, factor: f64, gradient: &mut [f64]) {
        gradient[2] += factor * PRIOR_SD * self.noise;
    }
}
