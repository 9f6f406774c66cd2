//! The strategies on made-up tables, where the knobs mean nothing to them.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{blank, exactly, numbered_space, observed, proposals, sweep};
use crate::search::{History, Seen, StrategyName};
use crate::space::{Point, Space};

/// Each knob has a peak and a random bonus for each value. Neighbouring knobs interact, rates saturate,
/// and points fail when a weighted sum of their levels is too high.
fn landscape(space: &Space, seed: u64) -> BTreeMap<Point, Seen> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut draw = |count: usize| -> Vec<f64> { (0..count).map(|_| rng.random()).collect() };
    let knobs = space.axes().len();
    let (peaks, widths, twists, wall) = (draw(knobs), draw(knobs), draw(knobs), draw(knobs));
    let likings: Vec<Vec<f64>> = space.axes().iter().map(|axis| draw(axis.levels.len())).collect();
    let roughness = 0.3 * draw(1)[0].powi(2);
    let rows = space.points().map(|point| {
        let x = |axis: usize| point.0[axis] as f64 / (space.axes()[axis].levels.len() - 1) as f64;
        let gap = |axis: usize| x(axis) - (1.4 * peaks[axis] - 0.1);
        let loss = (0..knobs).map(|axis| {
            3.0 * widths[axis].powi(2)
                * (gap(axis) + (2.0 * twists[axis] - 1.0) * gap((axis + 1) % knobs)).powi(2)
                + roughness * likings[axis][point.0[axis]]
        });
        let load = (0..knobs).map(|axis| wall[axis].powi(2) * x(axis)).sum::<f64>()
            / wall.iter().map(|w| w * w).sum::<f64>();
        let rate = (1.0 + 0.02 * draw(1)[0]) / (1.0 + loss.sum::<f64>()).powi(2);
        (point, if load > 0.7 { Seen::Failed } else { exactly(rate) })
    });
    rows.collect()
}

/// The best rate found over the best in `table`, and the number of trials.
fn search(
    name: StrategyName,
    seed: u64,
    space: &Space,
    table: &BTreeMap<Point, Seen>,
    trials: Option<usize>,
) -> (f64, usize) {
    let history = History { trials_left: trials, ..blank(space, None) };
    let done = sweep(proposals(name, seed), history, |point, _| observed(point, table[point]));
    let rate = |seen: &Seen| if let Seen::Rate { per_s, .. } = seen { *per_s } else { 0.0 };
    let found = done.observations.iter().map(|trial| rate(&trial.seen)).fold(0.0, f64::max);
    (found / table.values().map(rate).fold(0.0, f64::max), done.observations.len())
}

/// The means of both over 24 tables of 1,920 rows.
fn on_average(name: StrategyName, trials: Option<usize>) -> (f64, f64) {
    let space = numbered_space(&[8, 6, 5, 4, 2]);
    let results = (0..24).map(|seed| search(name, seed, &space, &landscape(&space, seed), trials));
    results.fold((0.0, 0.0), |sums, (share, trials)| (sums.0 + share / 24.0, sums.1 + trials as f64 / 24.0))
}

#[test]
fn auto_beats_chance_with_a_quarter_of_the_trials() {
    let auto = on_average(StrategyName::Auto, Some(25)).0;
    let random = on_average(StrategyName::Random, Some(100)).0;
    assert!(auto > random + 0.02, "{auto} against {random}");
}

#[test]
fn annealing_beats_chance() {
    let anneal = on_average(StrategyName::Anneal, Some(80)).0;
    let random = on_average(StrategyName::Random, Some(80)).0;
    assert!(anneal > random + 0.02, "{anneal} against {random}");
}

#[test]
fn with_no_limit_auto_ends_by_itself_near_the_best() {
    let (share, trials) = on_average(StrategyName::Auto, None);
    assert!(share > 0.92 && trials < 70.0, "{share} after {trials} trials");
}
