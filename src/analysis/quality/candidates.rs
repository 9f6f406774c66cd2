//! The configurations that may change what the model learns, and the learning rates to try with each.

use crate::analysis::{Setting, Standings, Winner, rounding};
use crate::journal::Record;
use crate::space::{Config, Effect, Value, knob};

/// `best` comes first, if it is one.
pub fn all(
    record: &Record,
    standings: &Standings,
    [best, same_recipe]: [&Winner; 2],
    by_image_size: &[Setting],
) -> Vec<Config> {
    let space = &standings.space;
    let is_other_recipe = |config: &Config| space.point(config).is_some_and(|it| !space.keeps_recipe(&it));
    let with_failed_check = rounding::failed_values(record).into_iter().filter_map(|(name, value)| {
        let has_it = |point: &_| space.value(point, &name) == Some(&value);
        let alone = standings.leader(|point| has_it(point) && space.keeps_batches(point));
        Some(alone.or_else(|| standings.leader(has_it))?.0.trial.config.clone())
    });
    let winners = [&best.setting].into_iter().chain(by_image_size).map(|it| it.config.clone());
    let rounds = same_recipe.changes.iter().any(|change| {
        space.axis_index(&change.knob).is_some_and(|axis| space.axes()[axis].effect == Effect::Rounding)
    });
    let others = winners.chain(with_failed_check).filter(is_other_recipe);
    let mut found = Vec::new();
    for config in others.chain(rounds.then(|| same_recipe.setting.config.clone())) {
        if !found.contains(&config) {
            found.push(config);
        }
    }
    found
}

/// The samples of an update with `config` over those with the baseline's settings.
pub fn batch_ratio(record: &Record, config: &Config) -> f64 {
    let ratio = |name: &str| {
        let number = |config: &Config| config.get(name).and_then(Value::as_number);
        number(config).zip(number(&record.plan.baseline)).map_or(1.0, |(own, baseline)| own / baseline)
    };
    ratio(knob::BATCH_SIZE) * ratio(knob::GRAD_ACCUMULATION)
}

/// The factors on the learning rate, the likelier first. SGD's rate scales with the batch (Goyal et al., 2017), and
/// that of an adaptive optimizer with its square root (Malladi et al., 2022).
pub fn learning_rate_factors(batch_ratio: f64, uses_sgd: bool) -> Vec<f64> {
    let scaled = if uses_sgd { batch_ratio } else { batch_ratio.sqrt() };
    let mut factors = vec![(100.0 * scaled).round().max(1.0) / 100.0, 1.0];
    factors.dedup();
    factors
}

/// The factor on the learning rate that `config` has.
pub fn learning_rate_factor(config: &Config) -> f64 {
    config.get(knob::LEARNING_RATE_FACTOR).and_then(Value::as_number).unwrap_or(1.0)
}

/// A factor of 1 is left out.
pub fn with_factor(config: &Config, name: &str, factor: f64) -> Config {
    let mut config = config.clone();
    config.extend((factor != 1.0).then(|| (name.to_owned(), Value::Float(factor))));
    config
}
