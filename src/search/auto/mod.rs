//! `auto`: Bayesian optimisation. It looks for the best point that keeps the recipe, then for the best that may
//! change the recipe, and then gives one trial to each other amount of work.

mod climb;
mod cost;
mod improve;
mod risk;

use rand::Rng;

use self::climb::Region;
use self::improve::AutoSearch;
use super::{Forecast, History};
use crate::space::{Effect, Level, Point, knob};

/// The search gives up when this many trials have failed and none has worked, unless the user has asked for more.
const MOST_FAILURES: usize = 12;
/// While no trial has worked, each change from the baseline multiplies the worth of a point by this.
const DECAY_PER_CHANGE: f64 = 0.9;
/// Until there is a forecast, each trial is the safest of this many random points.
const RANDOM_DRAWS: usize = 4;
/// The one trial of another batch size goes up to this many sizes up.
const MOST_LARGER_BATCHES: usize = 2;
/// The values of one knob that changes the work which get a trial.
const MOST_OTHER_WORK: usize = 8;
/// Under a limit on trials, those values may take this share of them from the search for the winners.
const OTHER_WORK_SHARE: f64 = 1.0 / 8.0;

pub fn propose(history: &History, seed: u64) -> Option<Point> {
    let (search, rng) = (AutoSearch::new(history), &mut history.rng(seed));
    let Some(forecast) = Forecast::fit(history).and_then(|it| it.believing(&history.running)) else {
        return without_forecast(&search, rng);
    };
    let (recipe, work) = (search.held(Effect::Samples), search.held(Effect::Work));
    let other_work = other_work(&search, &work);
    let is_late = history.trials_left.is_some_and(|left| {
        let all = left + history.observations.len() + history.running.len();
        left <= other_work.len() && left as f64 <= OTHER_WORK_SHARE * all as f64
    });
    let carry_over = |levels: Vec<Level>, rng: &mut _| {
        levels.into_iter().find_map(|level| search.carry_over(&forecast, &work, level, rng))
    };
    (is_late.then(|| carry_over(other_work.clone(), rng)).flatten())
        .or_else(|| search.improve(&forecast, &recipe, rng))
        .or_else(|| {
            (recipe != work && !history.is_short_of_time).then(|| search.improve(&forecast, &work, rng))?
        })
        .or_else(|| carry_over(other_batch_size(history), rng))
        .or_else(|| carry_over(other_work, rng))
}

/// The values of the knobs that change the work with which no trial has worked.
fn other_work(search: &AutoSearch, work: &[Level]) -> Vec<Level> {
    let values = work.iter().flat_map(|&(axis, _)| {
        let levels = search.untried.levels(axis);
        levels.iter().step_by(levels.len().div_ceil(MOST_OTHER_WORK).max(1)).map(move |&level| (axis, level))
    });
    let worked = || search.history.observations.iter().filter(|seen| seen.log_rate().is_some());
    values.filter(|&(axis, level)| worked().all(|seen| seen.point.0[axis] != level)).collect()
}

/// The larger batch sizes from the largest down and then the next smaller one, until one other size has worked. The surface
/// over workers and batch size would otherwise rest on a prior. A size that needs a launch is not worth that.
fn other_batch_size(history: &History) -> Vec<Level> {
    let space = history.space;
    let axis = space.axis_index(knob::BATCH_SIZE).filter(|axis| !history.launch_axes.contains(axis));
    let Some(axis) = axis.filter(|_| history.pipeline.is_some()) else { return Vec::new() };
    let own = space.baseline().0[axis];
    let worked = history.observations.iter().filter(|seen| seen.log_rate().is_some());
    if worked.map(|seen| &seen.point).chain(&history.running).any(|point| point.0[axis] != own) {
        return Vec::new();
    }
    let larger = (own + 1..space.axes()[axis].levels.len()).take(MOST_LARGER_BATCHES).rev();
    larger.chain(own.checked_sub(1)).map(|level| (axis, level)).collect()
}

/// While no trial has worked, the point least like the failures, with the baseline's recipe if possible. After that,
/// a random one.
fn without_forecast(search: &AutoSearch, rng: &mut impl Rng) -> Option<Point> {
    let (history, untried, space) = (search.history, &search.untried, search.history.space);
    if history.observations.iter().any(|seen| seen.log_rate().is_some()) {
        let drawn = (0..RANDOM_DRAWS).filter_map(|_| untried.choose(rng));
        let safest =
            drawn.filter_map(|point| Some((search.odds(&point)?, point))).max_by(|a, b| a.0.total_cmp(&b.0));
        return safest.map(|(_, point)| point).or_else(|| untried.choose(rng));
    }
    let score = |point: &Point| {
        let preference = [space.keeps_recipe(point), space.same_work(point, space.baseline())];
        let plainness = DECAY_PER_CHANGE.powi(point.changes(space.baseline()) as i32);
        let worth =
            plainness * (1.0 + preference.map(f64::from).iter().sum::<f64>()) / search.cost.seconds(point);
        search.odds(point).map_or(f64::NAN, |odds| odds * worth)
    };
    let best = Region { untried, held: &[] }
        .best(&[space.baseline()], rng, |points| points.iter().map(score).collect());
    let may_go_on = history.trials_left.is_some() || history.observations.len() < MOST_FAILURES;
    best.filter(|_| may_go_on).map(|(point, _)| point)
}
