//! Measures each winner with its changes taken back, so that changes which add nothing are dropped.

use super::NextTrial;
use crate::analysis::simpler::{self, AddedGain};
use crate::analysis::winners::{self, Scope};
use crate::analysis::{Entry, history};
use crate::journal::Purpose;
use crate::policy::ranking::{DEVIATIONS, LEAST_GAIN, MOST_REPEATS};
use crate::search::Forecast;
use crate::space::{Effect, Point, Space, knob};
use crate::sweep::session::Session;

/// A harmless change needs no trial without it if the forecast puts its gain this many deviations above a tie.
const SURE_DEVIATIONS: f64 = 1.0;
/// A change that may well lead by this factor is repeated even for a short job, which may be run again or for longer.
const WIDE_LEAD: f64 = 1.1;

/// Chooses the simpler versions of each winner, and repeats close calls. `winners::pick` then drops the changes
/// that have no measured gain. Whenever that changes a winner, the new one is simplified too.
pub fn next(session: &Session) -> Option<NextTrial> {
    let (purpose, point) = simplifies(session).then(|| choose(session))??;
    Some(NextTrial::new(purpose, point, session.budget().confirmation_reserve_s()))
}

fn simplifies(session: &Session) -> bool {
    session.races() && !session.record.plan.is_replay()
}

/// The trials that the winner with the baseline's recipe still needs, at the least.
pub fn owed(session: &Session) -> usize {
    let winner = simplifies(session).then(|| winners::pick(&session.standings, Scope::SameRecipe)).flatten();
    let Some(Entry { point, .. }) = winner else { return 0 };
    let space = &session.space;
    let costly = winners::changed_axes(space, point)
        .into_iter()
        .filter(|&axis| simpler::is_costly(&space.axes()[axis]));
    costly.filter(|&axis| session.is_new(&winners::without(space, point, axis))).count()
}

fn choose(session: &Session) -> Option<(Purpose, Point)> {
    if let Some(point) = close_call(session) {
        return Some((Purpose::Repeat, point));
    }
    let mut candidates = winners::candidates(&session.standings);
    // The one trial of another batch size has only the first winner's changes, and those that the model has computed.
    candidates
        .retain(|winner| session.space.keeps_steps(&winner.point) || session.budget().has_time_to_spare());
    candidates.iter().enumerate().find_map(|(rank, winner)| {
        let earlier = candidates[..rank].first().copied();
        // A lucky burst would otherwise cost these trials and a whole confirmation.
        if earlier.is_some_and(|earlier| is_close(session, winner, earlier)) && repeats(session, winner) == 0
        {
            return (!session.is_running(&winner.point)).then(|| (Purpose::Repeat, winner.point.clone()));
        }
        let point = simpler_point(session, &winner.point, earlier.map(|earlier| &earlier.point))?;
        (session.trials_left() != Some(0)).then_some((Purpose::Search, point))
    })
}

/// `point` with one change fewer, or with fewer workers. Each point that ties makes a new winner whose other changes
/// have to be tested again, so the one most likely to tie comes first.
///
/// A change that `point` shares with the `earlier` winner has been tested there, unless the order of the transforms
/// differs. So has the baseline's recipe.
fn simpler_point(session: &Session, point: &Point, earlier: Option<&Point>) -> Option<Point> {
    let space = &session.space;
    let mut open = winners::changed_axes(space, point);
    open.retain(|&axis| {
        earlier.is_none_or(|earlier| {
            let reorders = space.differences(point, earlier).any(|axis| axis.effect == Effect::Samples);
            (reorders || earlier.0[axis] != point.0[axis]) && space.axes()[axis].effect < Effect::Samples
        })
    });
    let workers = space
        .axis_index(knob::NUM_WORKERS)
        .filter(|&axis| open.contains(&axis) && point.0[axis] > space.baseline().0[axis]);
    let cache_alone = workers.and_then(|_| without_loader_settings(space, point));
    if let Some(point) = cache_alone.filter(|other| session.is_new(other)) {
        return Some(point);
    }
    let fewer_workers = workers.map(|axis| (space.canonical(point.with(axis, point.0[axis] - 1)), false));
    let without = open
        .iter()
        .map(|&axis| (winners::without(space, point, axis), simpler::is_costly(&space.axes()[axis])));
    let (points, are_costly): (Vec<Point>, Vec<bool>) =
        without.chain(fewer_workers).filter(|(other, _)| session.is_new(other)).unzip();
    let forecast = Forecast::fit(&history::of(&session.record, &session.standings, space))?;
    let has_time = session.budget().is_within_own_limit(session.budget().recent_trial_s());
    let gains = forecast.gains(&points, point).into_iter().map(|gain| gain.mean + SURE_DEVIATIONS * gain.sd);
    let in_doubt = points
        .into_iter()
        .zip(gains)
        .zip(are_costly)
        .filter(|((_, gain), is_costly)| *is_costly || has_time && *gain > -LEAST_GAIN);
    in_doubt.map(|(point, _)| point).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(point, _)| point)
}

/// A `point` that caches, with the baseline's workers and threads. Its own were chosen for loading without a cache.
fn without_loader_settings(space: &Space, point: &Point) -> Option<Point> {
    let axes = [knob::NUM_WORKERS, knob::PREFETCH_FACTOR, knob::PERSISTENT_WORKERS, knob::THREADS];
    let axes = axes.into_iter().filter_map(|name| space.axis_index(name));
    knob::fills_memory(&space.config(point))
        .then(|| axes.fold(point.clone(), |point, axis| winners::without(space, &point, axis)))
}

/// A winner's change is dropped while noise could explain its gain. This gives the side of such a
/// comparison that has had fewer runs, unless both have had enough or the gain is not worth another.
fn close_call(session: &Session) -> Option<Point> {
    let (standings, budget) = (&session.standings, session.budget());
    let entries = winners::narrowing(standings, Scope::SameRecipe);
    let is_open = |pair: &&[&Entry]| {
        let gain = standings
            .score(pair[0])
            .zip(standings.score(pair[1]))
            .map_or(1.0, |(own, other)| own.per_s / other.per_s);
        let cost_s = budget.repeat_cost_s(pair[0]);
        let likely_most = gain * pair[0].noise().hypot(pair[1].noise()).exp();
        let is_wide = likely_most > WIDE_LEAD && budget.is_within_own_limit(cost_s);
        simpler::gain(standings, pair[0], pair[1]) == AddedGain::Unclear
            && (is_wide || budget.pays(cost_s, pair[0], gain))
    };
    let may_repeat =
        |entry: &&&Entry| repeats(session, entry) < MOST_REPEATS && !session.is_running(&entry.point);
    let mut sides = entries
        .windows(2)
        .filter(is_open)
        .filter_map(|pair| pair.iter().rev().filter(may_repeat).min_by_key(|entry| repeats(session, entry)));
    sides.next().map(|entry| entry.point.clone())
}

fn is_close(session: &Session, winner: &Entry, rival: &Entry) -> bool {
    let scores = session.standings.score(winner).zip(session.standings.score(rival));
    scores.is_some_and(|(lead, rate)| {
        (lead.per_s / rate.per_s).ln() < LEAST_GAIN + DEVIATIONS * lead.run_noise().hypot(rate.run_noise())
    })
}

fn repeats(session: &Session, entry: &Entry) -> usize {
    session.record.trials_of(Purpose::Repeat, &entry.trial.config).count()
}
