//! Which values with other rounding have been checked, and what follows from each check.
//!
//! The first trial of a script that has such a value checks it. One that fails is another recipe.

use crate::journal::Record;
use crate::protocol::rounding::{Layers, Rounding};
use crate::protocol::trial::Finding;
use crate::space::{Config, Space, Value, knob};

const CHECKED_KNOBS: &[&str] =
    &[knob::PRECISION, knob::COMPILE, knob::FUSED_OPTIMIZER, knob::FUSED_ATTENTION];

/// The changes in `config` that need a check, each with that check if a trial has made it.
pub fn checks<'a>(record: &'a Record, config: &Config) -> Vec<(String, Value, Option<&'a Rounding>)> {
    let needs_check = |(name, value): &(String, Value)| {
        let is_plain = *value == Value::Bool(false) || value.as_text() == Some("fp32");
        record.plan.workload.is_script() && CHECKED_KNOBS.contains(&&**name) && !is_plain
    };
    let with_check = |(name, value): (String, Value)| {
        let mut alike = record.trials.iter().filter(|trial| trial.config.get(&name) == Some(&value));
        let check = alike.find_map(|trial| {
            // A trial that has crashed or run out of memory has not seen all of its models.
            let found = trial.outcome.rounding.iter().find(|check| check.knob == name);
            found.filter(|_| !trial.outcome.status.has_failed())
        });
        (name, value, check)
    };
    record.plan.changes(config).into_iter().filter(needs_check).map(with_check).collect()
}

pub fn unchecked(record: &Record, config: &Config) -> Config {
    let open = checks(record, config).into_iter().filter(|(.., check)| check.is_none());
    open.map(|(name, value, _)| (name, value)).collect()
}

pub fn float32_layers(record: &Record, config: &Config) -> Layers {
    let checks = checks(record, config).into_iter().filter_map(|(.., check)| check);
    checks.flat_map(|check| check.float32_layers.clone()).collect()
}

/// Why `config` is another recipe, if its rounding makes it one.
pub fn failure(record: &Record, config: &Config) -> Option<String> {
    checks(record, config).into_iter().find_map(|(name, value, check)| {
        Some(format!("{name}={value} adds more than noise, since {}", check?.failure()?))
    })
}

/// The caution that goes with a winner of another recipe, for its rounding, its pictures or its batch size.
pub fn recipe_change(record: &Record, space: &Space, config: &Config) -> String {
    let point = space.point(config);
    let resizes = point.as_ref().is_none_or(|point| !space.keeps_steps(point));
    let learning_rate = resizes.then(|| "the learning rate needs a look".to_owned());
    let pictures = point.is_some_and(|point| space.changes_samples(&point));
    let pictures = pictures.then(|| "the model sees other pictures, so check its accuracy".to_owned());
    let reasons: Vec<String> =
        failure(record, config).into_iter().chain(pictures).chain(learning_rate).collect();
    format!("This changes the recipe: {}.", reasons.join("; "))
}

/// The plan's space, which knows the values that have failed.
pub fn space(record: &Record) -> Space {
    let mut space = record.plan.space();
    failed_values(record).iter().for_each(|(name, value)| space.count_as_other_recipe(name, value));
    space
}

pub fn failed_values(record: &Record) -> Vec<(String, Value)> {
    let failed = harms(record).into_iter().filter(|(.., check)| check.failure().is_some());
    failed.map(|(name, value, _)| (name, value)).collect()
}

/// `gain` gives what a value has gained in the trials.
pub fn findings(record: &Record, gain: impl Fn(&str, &Value) -> Option<f64>) -> Vec<Finding> {
    let explain = |(name, value, check): (String, Value, &Rounding)| {
        let harm = check.harm.as_deref().unwrap_or_default();
        let (code, message) = if check.failure().is_some() {
            let gain = gain(&name, &value)
                .map(|gain| format!(" Its best trial ran at {gain:.2}x the best without it."));
            let start =
                format!("{name}={value} is another recipe and is not in the default patch, since {harm}.");
            ("more-than-noise", start + &gain.unwrap_or_default())
        } else {
            let layers: Vec<String> =
                check.float32_layers.concat().iter().map(|it| format!("`{it}`")).collect();
            let layers = layers.join(", ");
            ("kept-in-float32", format!("{name}={value} leaves {layers} in float32, since {harm}."))
        };
        Finding { code: code.to_owned(), message }
    };
    harms(record).into_iter().map(explain).collect()
}

/// The checks that have found a harm, whether or not it is cured.
fn harms(record: &Record) -> Vec<(String, Value, &Rounding)> {
    let axes = record.plan.axes.iter().filter(|axis| CHECKED_KNOBS.contains(&&*axis.name));
    let values =
        axes.flat_map(|axis| axis.levels.iter().map(|it| Config::from([(axis.name.clone(), it.clone())])));
    let all = values.flat_map(|config| checks(record, &config));
    all.filter_map(|(name, value, check)| Some((name, value, check.filter(|it| it.harm.is_some())?)))
        .collect()
}
