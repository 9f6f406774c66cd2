//! Gives a trial to each value that the user has listed or a finding has named, whatever the strategy expects of it.

use super::{Decision, NextTrial};
use crate::analysis::{Entry, findings, history, hopeless, untried, winners};
use crate::journal::{Ending, Purpose};
use crate::policy::ranking::LEAST_PART;
use crate::search::Forecast;
use crate::space::{Level, Point, knob};
use crate::sweep::session::Session;

/// These trials come before confirmation, so they may use its time. Stops with the limit that left any out.
pub fn next(session: &Session) -> Decision {
    let Some(point) = owed(session).into_iter().next() else { return Decision::Stop(None) };
    let (axes, budget) = (session.launch_axes(), session.budget());
    let shares_launch = |entry: &Entry| axes.iter().all(|&axis| entry.point.0[axis] == point.0[axis]);
    let launch_s =
        if session.standings.entries().iter().any(shares_launch) { 0.0 } else { budget.launch_s() };
    if session.trials_left() == Some(0) {
        Decision::Stop(Some(Ending::Trials))
    } else if !budget.affords(launch_s) {
        Decision::Stop(Some(Ending::Budget))
    } else {
        Decision::Trial(NextTrial::new(Purpose::Search, point, 0.0))
    }
}

/// The points of all such values. Those that need neither a launch nor a compilation come first.
pub fn owed(session: &Session) -> Vec<Point> {
    let axes = session.space.axes();
    let advised = advised_levels(session);
    let is_owed =
        |level: Level| advised.contains(&level) || session.listed_knobs.contains(&axes[level.0].name);
    let mut owed = if advised.is_empty() && session.listed_knobs.is_empty() {
        Vec::new()
    } else {
        untried(session, is_owed)
    };
    let launch_axes = session.launch_axes();
    owed.sort_by_key(|((axis, _), _)| launch_axes.contains(axis) || axes[*axis].name == knob::COMPILE);
    owed.into_iter().map(|(_, point)| point).chain(with_resize_first(session)).collect()
}

/// The next trial that adds something to the best one with `resize_first`: a named fix of the loader, or the changes
/// of the winner with the baseline's recipe. Their trials without it were dominated by the augmentations.
fn with_resize_first(session: &Session) -> Option<Point> {
    let (space, standings) = (&session.space, &session.standings);
    let axis = space.axis_index(knob::RESIZE_FIRST)?;
    let is_reordered = |point: &Point| {
        point.0[axis] != space.baseline().0[axis] && space.keeps_recipe(&winners::without(space, point, axis))
    };
    let leader = &standings.leader(is_reordered)?.0.point;
    let is_open = |&(other, level): &Level| {
        let has_both = |entry: &Entry| is_reordered(&entry.point) && entry.point.0[other] == level;
        [knob::CACHE, knob::FAST_IMAGES].contains(&space.axes()[other].name.as_str())
            && !hopeless::levels(standings).contains_key(&(other, level))
            && !standings.entries().iter().any(has_both)
    };
    let fixed =
        named_levels(session).into_iter().filter(is_open).map(|(other, level)| leader.with(other, level));
    let tuned =
        winners::pick(standings, winners::Scope::SameRecipe).map(|it| it.point.with(axis, leader.0[axis]));
    fixed.chain(tuned).find(|point| space.contains(point) && session.is_new(point))
}

/// The untried values that findings name, each with its point. They come before the strategy's trials, since a fix
/// changes what limits training.
pub fn advised(session: &Session) -> Vec<(Level, Point)> {
    let advised = advised_levels(session);
    if advised.is_empty() { Vec::new() } else { untried(session, |level| advised.contains(&level)) }
}

/// The advised fixes that fill memory and that the winner lacks. The strategy may not add them to other points.
pub fn unearned(session: &Session) -> Vec<Level> {
    let winner = winners::pick(&session.standings, winners::Scope::SameRecipe);
    let is_missing = |&(axis, level): &Level| winner.is_some_and(|winner| winner.point.0[axis] != level);
    named_levels(session)
        .into_iter()
        .filter(|&level| fills_memory(session, level))
        .filter(is_missing)
        .collect()
}

pub fn fills_memory(session: &Session, (axis, level): Level) -> bool {
    let axis = &session.space.axes()[axis];
    knob::one_off_cost(&axis.name)
        .is_some_and(|cost| cost.fills_memory && (cost.is_paid_by)(&axis.levels[level]))
}

/// A fix that fills memory is left out once other settings have made the work that it saves too small to matter.
fn advised_levels(session: &Session) -> Vec<Level> {
    let most_gain = |(axis, level): Level| {
        let (leader, _) =
            session.standings.same_recipe_leader().filter(|(it, _)| it.point != *session.space.baseline())?;
        let forecast = Forecast::fit(&history::of(&session.record, &session.standings, &session.space))?;
        forecast.gains(&[leader.point.with(axis, level)], &leader.point).pop().map(|gain| gain.mean + gain.sd)
    };
    let matters = |&level: &Level| {
        !fills_memory(session, level) || most_gain(level).is_none_or(|gain| gain >= LEAST_PART)
    };
    named_levels(session).into_iter().filter(matters).collect()
}

/// A count that the space lacks stands for the next lower one.
fn named_levels(session: &Session) -> Vec<Level> {
    let level = |(name, value)| {
        let index = session.space.axis_index(name)?;
        let axis = &session.space.axes()[index];
        let lower = || axis.levels.iter().rposition(|other| axis.is_numeric() && *other < value);
        Some((index, axis.level_of(&value).or_else(lower)?))
    };
    findings::advised_settings(&session.record, &session.standings).into_iter().filter_map(level).collect()
}

/// A point for each wanted value that has had no trial, and that no measurement rules out.
fn untried(session: &Session, is_wanted: impl Fn(Level) -> bool) -> Vec<(Level, Point)> {
    let is_running = |(axis, level): Level| {
        let axis = &session.space.axes()[axis];
        session.running.iter().any(|trial| trial.config.get(&axis.name) == Some(&axis.levels[level]))
    };
    // A trial may have failed for another of its values.
    untried::levels(&session.standings, |entry| entry.rate().is_some())
        .into_iter()
        .filter(|&(level, _)| is_wanted(level) && !is_running(level))
        .filter_map(|(level, place)| Some((level, place.ok()?)))
        .filter(|(_, point)| session.standings.get(point).is_none())
        .collect()
}
