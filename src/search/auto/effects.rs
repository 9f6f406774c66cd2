//! Turns each knob's prior into unknown gains in the speed of the loader or the model, for the fit.
//!
//! The priors of the built-in knobs are in their table. Those here are judgement too, not measurements.

use std::f64::consts::PI;

use crate::search::surrogate::positions;
use crate::space::knob::prior::{Gain, Prior, gain};
use crate::space::{Axis, Effect, Point, Space, Stage, Value, knob};

/// Cosines that describe an ordered knob. The surrogate picks up finer detail.
const MOST_COSINES: usize = 4;

/// The prior of a user's own knob that is a number, from its lowest value to its highest.
const UNKNOWN_NUMBER: Gain = gain(0.0, 0.4);
/// The prior of a user's knob that changes the work per sample, which can change the rate far more.
const UNKNOWN_WORK: Gain = gain(0.0, 1.0);
/// The prior of each value of a user's own knob that is not a number.
const UNKNOWN_CHOICE: Gain = gain(0.0, 0.3);
/// What fp16 and bf16 both gain on a GPU. Both use its tensor cores, so a trial of one tells of the other.
const TENSOR_CORES: Gain = gain(0.45, 0.3);

/// One unknown gain in the log speed of one half.
pub struct Term {
    axis: usize,
    /// 0 for the loader and 1 for the model.
    pub half: usize,
    /// How much of the gain each level has, less what the reference has.
    shape: Vec<f64>,
    prior: Gain,
}

impl Term {
    pub fn weight(&self, point: &Point) -> f64 {
        self.shape[point.0[self.axis]]
    }

    /// The gain at a standard normal `score`, and its derivative. The tails are heavy, since now and
    /// then a knob makes training many times slower.
    pub fn gain(&self, score: f64) -> (f64, f64) {
        let Gain { mean, sd } = self.prior;
        (mean + sd * (0.8 * score + score.powi(3) / 10.0), sd * (0.8 + 0.3 * score * score))
    }
}

/// The terms of all knobs.
pub fn terms(space: &Space, reference: &Point, gpu: bool) -> Vec<Term> {
    let mut terms = Vec::new();
    for (index, axis) in space.axes().iter().enumerate() {
        if axis.levels.len() == 1 || matches!(prior_of(axis), Some(Prior::Modelled)) {
            continue;
        }
        let halves: &[usize] = match axis.stage {
            Some(Stage::Loader) => &[0],
            Some(Stage::Model) => &[1],
            // Pinning is a setting of the loader, but what it speeds up is the model's copy to the device.
            None if axis.name == knob::PIN_MEMORY => &[1],
            None => &[0, 1],
        };

        for (shape, prior) in shapes(axis, gpu) {
            let origin = shape[reference.0[index]];
            let shape: Vec<f64> = shape.iter().map(|weight| weight - origin).collect();
            terms.extend(halves.iter().map(|&half| Term { axis: index, half, shape: shape.clone(), prior }));
        }
    }
    terms
}

/// Each way in which the knob may act: a weight for each level, and the gain's prior.
fn shapes(axis: &Axis, gpu: bool) -> Vec<(Vec<f64>, Gain)> {
    let count = axis.levels.len();
    if axis.is_numeric() {
        let places = positions(axis).unwrap_or_else(|| vec![0.0, 1.0]);
        let Gain { mean, sd } = rising(axis, gpu);
        let cosine = |order: usize| {
            let shape = places.iter().map(|place| -(order as f64 * PI * place).cos() / 2.0).collect();
            (shape, gain(if order == 1 { mean } else { 0.0 }, sd / order as f64))
        };
        return (1..count.min(MOST_COSINES + 1)).map(cosine).collect();
    }
    let choices = axis.levels.iter().enumerate().filter_map(|(level, value)| {
        let prior = chosen(axis, value, gpu)?;
        Some(((0..count).map(|other| f64::from(other == level)).collect(), prior))
    });
    let mut shapes: Vec<_> = choices.collect();
    if gpu && axis.name == knob::PRECISION {
        let half = axis.levels.iter().map(|level| f64::from(level.is_among(knob::HALF_PRECISIONS)));
        shapes.push((half.collect(), TENSOR_CORES));
    }
    shapes
}

fn prior_of(axis: &Axis) -> Option<Prior> {
    knob::find(&axis.name).map(|row| row.prior)
}

/// The gain from an ordered knob's lowest value to its highest, beyond what the pipeline model gives.
fn rising(axis: &Axis, gpu: bool) -> Gain {
    match prior_of(axis) {
        Some(Prior::Rising(gains)) => gains.on(gpu),
        _ if axis.effect == Effect::Work => UNKNOWN_WORK,
        _ => UNKNOWN_NUMBER,
    }
}

/// The gain of a value over the plain one, which itself has `None`.
fn chosen(axis: &Axis, value: &Value, gpu: bool) -> Option<Gain> {
    match prior_of(axis) {
        _ if *value == Value::Bool(false) => None,
        Some(Prior::WhenOn(gains)) => Some(gains.on(gpu)),
        Some(Prior::ByValue(gains_of)) => Some(gains_of(value)?.on(gpu)),
        _ => Some(UNKNOWN_CHOICE),
    }
}
