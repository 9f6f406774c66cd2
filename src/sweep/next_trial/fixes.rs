//! Gives the fixes that were detected their trials, since a fix changes what limits training: with a cache,
//! say, workers may no longer help.

use crate::analysis::{Level, hopeless, waste};
use crate::space::{Point, knob};
use crate::sweep::session::Session;

/// The baseline, the strategy's first trial, and the baseline with the fixes.
const OPENING_TRIALS: usize = 3;

/// The fixes on the baseline, and then on the strategy's first trial if that leads.
pub fn opening_trial(session: &Session) -> Option<Point> {
    let started = session.standings.entries().len() + session.running.len();
    let alone = added_to(session, session.space.baseline());
    // A fix that costs memory and a slow first epoch has to beat what workers can do without it.
    let must_wait = |point: &Point| started == 1 && knob::fills_memory(&session.space.config(point));
    match alone {
        Some(point) => Some(point).filter(|point| !must_wait(point)),
        None => on_leader(session).filter(|_| started <= OPENING_TRIALS),
    }
}

/// The fixes on the best point with the baseline's recipe, unless that has been tried.
pub fn on_leader(session: &Session) -> Option<Point> {
    let (leader, _) = session.standings.same_recipe_leader()?;
    added_to(session, &leader.point)
}

/// The fixes that fill memory and that the best point lacks. The strategy may not propose them.
pub fn held_back(session: &Session) -> Vec<Level> {
    let is_held_back = |&(axis, level): &Level| {
        knob::one_off_cost(&session.space.axes()[axis].name).is_some_and(|cost| cost.fills_memory)
            && session.standings.same_recipe_leader().is_some_and(|(leader, _)| leader.point.0[axis] != level)
    };
    levels(session).into_iter().filter(is_held_back).collect()
}

/// The levels that turn on the detected fixes, if nothing rules them out. There are none for `grid` and
/// `random`.
fn levels(session: &Session) -> Vec<Level> {
    let offered = session.record.inspected().filter(|_| session.races()).map(waste::offered_fixes);
    let level = |(name, value)| {
        let axis = session.space.axis_index(name)?;
        Some((axis, session.space.axes()[axis].level_of(&value)?))
    };
    let is_open = |level: &Level| {
        !session.standings.barred().contains_key(level)
            && !hopeless::levels(&session.standings).contains_key(level)
    };
    offered.into_iter().flatten().filter_map(level).filter(is_open).collect()
}

/// `base` with the fixes, unless that point has had its trial.
fn added_to(session: &Session, base: &Point) -> Option<Point> {
    let point =
        levels(session).into_iter().fold(base.clone(), |point, (axis, level)| point.with(axis, level));
    (session.is_new(&point) && session.space.contains(&point)).then_some(point)
}
