//! Checks that both sides compute the same outputs and gradients from the same weights and batch.

use super::{Comparison, Fault, FaultKind, data};
use crate::analysis::{objection, rounding};
use crate::policy::rounding::{PICTURE_ROUNDING, REORDERED, ROUNDED_NORM_FACTOR, SAME};
use crate::protocol::proof::Sketch;
use crate::space::Effect;

pub(super) fn is_the_same(comparison: &Comparison) -> Result<(), Fault> {
    for (name, value, check) in rounding::checks(comparison.record, &comparison.patched.config) {
        let unchecked = "no trial got to check its rounding";
        if let Some(why) = check.map_or(Some(unchecked), |check| check.failure()) {
            return Err(FaultKind::Rounding(name.clone())
                .because(format!("{name}={value} may add more than noise: {why}")));
        }
    }
    difference(comparison).map_or(Ok(()), |why| Err(FaultKind::Arithmetic.because(why)))
}

fn difference(comparison: &Comparison) -> Option<String> {
    let (before, after) = (&comparison.original.side.first_update, &comparison.tuned.side.first_update);
    let is_close = |one: &Option<Sketch>, other: &Option<Sketch>, most: f64| match (one, other) {
        (Some(one), Some(other)) => one.size == other.size && one.distance(other) <= most,
        _ => one == other,
    };
    let same_inputs = if data::rounds_pictures(comparison) { PICTURE_ROUNDING } else { SAME };
    // A script that seeds itself from the clock starts from other weights in each launch.
    let starts_alike = is_close(&before.weights, &after.weights, SAME)
        && is_close(&before.inputs, &after.inputs, same_inputs);
    if !starts_alike || before.weights.is_none() {
        let (losses, own) = (&comparison.tuned.outcome.losses, &comparison.original.outcome.losses);
        return objection::departure(losses, own).map(|departure| departure.to_string());
    }
    let control = comparison.control.map(|control| &control.side.first_update);
    let repeats = control.is_none_or(|control| is_close(&before.gradients, &control.gradients, REORDERED));
    let is_exact = repeats && comparison.strongest_effect() < Effect::Rounding;
    let pairs =
        [("outputs", &before.outputs, &after.outputs), ("gradients", &before.gradients, &after.gradients)];
    pairs.into_iter().find_map(|(name, before, after)| {
        let before = before.as_ref()?;
        let Some(after) = after else {
            // A loss scaler skips the updates whose gradients overflow.
            return (is_exact || name == "outputs")
                .then(|| format!("its first {name} are missing or not finite"));
        };
        let factor = before.norm.max(after.norm) / before.norm.min(after.norm);
        let is_near = if is_exact {
            before.distance(after) <= REORDERED
        } else {
            factor.is_nan() || factor <= ROUNDED_NORM_FACTOR
        };
        (before.size != after.size || !is_near).then(|| {
            let share = crate::figures::percent(before.distance(after));
            format!("its {name} differ from the original's by {share}, on the same weights and batch")
        })
    })
}
