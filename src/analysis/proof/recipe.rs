//! Checks that the written settings took effect, and that nothing else about the training has changed.

use super::{Comparison, Fault, FaultKind};
use crate::analysis::rounding;
use crate::policy::proof::SAME_LEARNING_RATE;
use crate::runner::readback;
use crate::space::{Config, Effect, Value, knob};
use crate::trial::Outcome;

/// A scaled learning rate is written with six digits.
const WRITTEN_DIGITS: f64 = 1e-5;

pub(super) fn fixes_stayed_on(comparison: &Comparison) -> Result<(), Fault> {
    match comparison.tuned.side.ended_fixes.iter().find(|(name, _)| comparison.changes.contains_key(*name)) {
        Some((name, why)) => Err(FaultKind::Guard(name.clone()).because(format!("later in the job {why}"))),
        None => Ok(()),
    }
}

pub(super) fn settings_took_effect(comparison: &Comparison) -> Result<(), Fault> {
    let Some(ready) = &comparison.tuned.outcome.ready else { return Ok(()) };
    let written = comparison.record.plan.to_set(&comparison.patched.config);
    // That factor may be written as another learning rate, which is checked below.
    for (name, value) in written.into_iter().filter(|(name, _)| name != knob::LEARNING_RATE_FACTOR) {
        if let Some(why) = readback::mismatch(&Config::from([(name.clone(), value)]), ready) {
            return Err(FaultKind::Setting(name).because(why));
        }
    }
    let layers = rounding::float32_layers(comparison.record, &comparison.patched.config).concat();
    match layers.iter().find(|layer| !ready.float32_layers.contains(layer)) {
        Some(layer) => Err(FaultKind::Setting(knob::PRECISION.to_owned())
            .because(format!("the layer `{layer}` did not stay in float32"))),
        None => Ok(()),
    }
}

/// The patch must train as the run that `verify --quality` has judged, although the script may derive its learning rate
/// from the batch size that the patch gives it.
pub(super) fn has_judged_learning_rate(comparison: &Comparison) -> Result<(), Fault> {
    let without_schedule = |config: &Config| {
        config
            .iter()
            .filter(|(name, _)| *name != knob::SCHEDULE_FACTOR)
            .map(|(n, v)| (n.clone(), v.clone()))
            .collect::<Config>()
    };
    let (finalist, runs) =
        (without_schedule(&comparison.attempt.finalist), comparison.record.quality_trials());
    let mut judged = runs.into_iter().filter(|trial| without_schedule(&trial.config) == finalist);
    let rate = |outcome: &Outcome| outcome.ready.as_ref()?.learning_rate;
    match judged.find_map(|trial| rate(&trial.outcome)).zip(rate(comparison.tuned.outcome)) {
        Some((wanted, own)) if (own - wanted).abs() > WRITTEN_DIGITS * wanted => {
            Err(FaultKind::Recipe.because(format!("its learning rate is {own}, and {wanted} was verified")))
        }
        _ => Ok(()),
    }
}

pub(super) fn is_the_same(comparison: &Comparison) -> Result<(), Fault> {
    let difference = knobs(comparison).or_else(|| facts(comparison)).or_else(|| learning_rates(comparison));
    difference.map_or(Ok(()), |why| Err(FaultKind::Recipe.because(why)))
}

fn changes(subject: &str, before: impl std::fmt::Display, after: impl std::fmt::Display) -> String {
    format!("it changes {subject} from {before} to {after}")
}

/// The device, and the knobs that affect the results and were not to change.
fn knobs(comparison: &Comparison) -> Option<String> {
    let (before, after) =
        (comparison.original.outcome.ready.as_ref()?, comparison.tuned.outcome.ready.as_ref()?);
    if before.device.id != after.device.id {
        return Some(changes("the device", &before.device.id, &after.device.id));
    }
    if let Some((own, other)) =
        before.device.uuid.as_ref().zip(after.device.uuid.as_ref()).filter(|(own, other)| own != other)
    {
        return Some(changes("the card", format!("GPU-{own}"), format!("GPU-{other}")));
    }
    // The image size is that of the first batch, which a script may draw at random.
    let affects_results = |name: &str| {
        knob::find(name).is_some_and(|knob| (Effect::NotDeterministic..Effect::Work).contains(&knob.effect))
    };
    before.effective.iter().find_map(|(name, own)| {
        let other = after.effective.get(name).filter(|other| *other != own)?;
        (affects_results(name) && !comparison.changes.contains_key(name)).then(|| changes(name, own, other))
    })
}

/// One side may have got to more optimizers than the other. A script may also draw a value at random.
fn facts(comparison: &Comparison) -> Option<String> {
    let control = comparison.control.map(|control| &control.side.recipe);
    comparison.original.side.recipe.iter().find_map(|(subject, before)| {
        let after = comparison.tuned.side.recipe.get(subject).filter(|after| *after != before)?;
        let varies = control.and_then(|recipe| recipe.get(subject)).is_some_and(|other| other != before);
        (!varies).then(|| changes(subject, before, after))
    })
}

fn learning_rates(comparison: &Comparison) -> Option<String> {
    // A loss scaler skips its first updates, and frameworks then hold the schedule back.
    if comparison.changes.get(knob::PRECISION).and_then(Value::as_text) == Some("fp16") {
        return None;
    }
    let (before, after) = (&comparison.original.side.learning_rates, &comparison.tuned.side.learning_rates);
    if comparison.control.is_some_and(|control| control.side.learning_rates != *before) {
        return None;
    }
    let differs =
        |(before, after): &(&f64, &f64)| (*before - *after).abs() > SAME_LEARNING_RATE * before.abs();
    let (before, after) = before.iter().zip(after).find(differs)?;
    Some(changes("the learning rate of its first steps", before, after))
}
