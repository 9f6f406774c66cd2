//! Chooses the search's trials, until the strategy, the number of trials or the budget says stop.

use super::{Decision, NextTrial, listed, simplify};
use crate::analysis::{history, hopeless};
use crate::journal::{Ending, Purpose};
use crate::search::{History, Strategy, StrategyName};
use crate::space::{Effect, Point, Space};
use crate::sweep::session::{Progress, Session};
use crate::trial::periodic;

/// The baseline is repeated after this many other trials, so that drift shows.
const TRIALS_BETWEEN_BASELINES: usize = 15;

pub struct Explorer<'a> {
    strategy: Strategy,
    history: History<'a>,
    has_sought_period: bool,
}

impl<'a> Explorer<'a> {
    pub fn new(space: &'a Space, session: &Session) -> Self {
        let search = session.record.plan.search;
        let strategy = Strategy::new(search.strategy, search.seed);
        let history = History {
            launch_axes: session.launch_axes(),
            launch_s: session.budget().launch_s(),
            ..History::empty(space)
        };
        Self { strategy, history, has_sought_period: false }
    }

    pub fn next(&mut self, session: &Session) -> Decision {
        history::update(&mut self.history, &session.record, &session.standings);
        if !self.has_sought_period && session.running.is_empty() && has_unexplained_slow_step(session) {
            self.has_sought_period = true;
            // The rates are read again, once they hold their share of the periodic work.
            self.history.observations.clear();
            return Decision::FindPeriod;
        }
        self.propose(session).map_or_else(|ending| Decision::Stop(Some(ending)), Decision::Trial)
    }

    /// The next trial, or why there is none.
    fn propose(&mut self, session: &Session) -> Result<NextTrial, Ending> {
        let (strategy, history, budget) = (&mut self.strategy, &mut self.history, session.budget());
        let running = session.running.iter().filter(|trial| trial.purpose != Purpose::Baseline);
        history.running = running.filter_map(|trial| history.space.point(&trial.config)).collect();
        history.barred = session.standings.barred().into_keys().collect();
        let mut advised = Vec::new();
        if session.races() {
            history.barred.extend(hopeless::levels(&session.standings).into_keys());
            history.barred.extend(
                hopeless::small_parts(&session.record, &session.standings)
                    .into_iter()
                    .filter(|&(axis, _)| !session.listed_knobs.contains(&history.space.axes()[axis].name)),
            );
            advised = listed::advised(session);
            // A fix that costs memory and a slow first epoch has to beat what the strategy does without it.
            let has_searched = session.standings.entries().len() + session.running.len() > 1;
            history.barred.extend(advised.iter().map(|(level, _)| *level).chain(listed::unearned(session)));
            advised.retain(|(level, _)| !listed::fills_memory(session, *level) || has_searched);
        }
        history.spare = false;
        history.payoff_samples = session.standings.most_job_samples().filter(|_| budget.limits_itself());
        history.is_short_of_time = !budget.has_time_to_spare();
        history.trials_left = session.trials_left();
        history.seconds_left =
            budget.for_strategy_s(|| listed::owed(session).len() + simplify::owed(session));
        let space = history.space;
        let complete = session.standings.entries().len() as u128 >= session.points()
            && space.points().all(|point| session.standings.get(&point).is_some());
        let out_of_time = if budget.limits_itself() { Ending::CannotPay } else { Ending::Budget };
        if complete {
            return Err(Ending::Complete);
        } else if history.trials_left == Some(0) {
            return Err(Ending::Trials);
        } else if history.seconds_left.is_some_and(|left_s| left_s <= 0.0) {
            return Err(out_of_time);
        }
        let mut proposal =
            advised.into_iter().next().map(|(_, point)| point).or_else(|| strategy.propose(history));
        // An idle slot gets a spare trial only while a regular one is running. Otherwise the search would
        // never end.
        if proposal.is_none()
            && session.running.iter().any(|trial| !trial.spare)
            && history.trials_left.is_none()
        {
            history.spare = true;
            proposal = strategy.propose(history);
        }
        let Some(point) = proposal else {
            // The strategy may want a trial that there is no time for, such as a compilation.
            let was_limited = history.seconds_left.take().is_some() && session.running.is_empty();
            history.payoff_samples = None;
            let wants_more = was_limited && strategy.propose(history).is_some();
            return Err(if wants_more { out_of_time } else { Ending::NoGainLeft });
        };
        let (purpose, point) = if baseline_is_due(session) {
            (Purpose::Baseline, space.baseline().clone())
        } else {
            (Purpose::Search, baseline_at_same_work(session, &point).unwrap_or(point))
        };
        let (reserve_s, outlook) = (budget.search_reserve_s(), Some(outlook(session)));
        Ok(NextTrial { spare: history.spare, outlook, ..NextTrial::new(purpose, point, reserve_s) })
    }
}

/// A slow step may be work that comes every N steps, which one trial meets and another misses.
fn has_unexplained_slow_step(session: &Session) -> bool {
    let latest = session.record.trials.iter().rfind(|trial| trial.purpose.probe().is_none());
    session.record.validation.is_empty()
        && latest.is_some_and(|trial| periodic::has_slow_step(&trial.outcome.steps))
}

fn outlook(session: &Session) -> Progress<'static> {
    let (total, left) = session.outlook();
    Progress::Outlook { tried: session.standings.entries().len(), total, left_s: Some(left.with_gain_s) }
}

fn baseline_is_due(session: &Session) -> bool {
    let since = session.record.trials.iter().rev().take_while(|trial| trial.purpose != Purpose::Baseline);
    let works = session.standings.baseline().is_some_and(|entry| entry.rate().is_some());
    let is_free = !session.record.plan.is_replay() && !session.is_running(session.space.baseline());
    works && is_free && since.count() >= TRIALS_BETWEEN_BASELINES
}

/// A grid first tries each image size with the baseline's other settings. Very slow points at that size
/// then have a rate to be compared with, and can be stopped early.
fn baseline_at_same_work(session: &Session, point: &Point) -> Option<Point> {
    let space = &session.space;
    let levels = space.axes().iter().zip(point.0.iter().zip(&space.baseline().0));
    let carried = Point(
        levels
            .map(|(axis, (&own, &baseline))| if axis.effect == Effect::Work { own } else { baseline })
            .collect(),
    );
    let is_grid = session.record.plan.search.strategy == StrategyName::Grid;
    (is_grid && space.contains(&carried) && session.is_new(&carried)).then_some(carried)
}
