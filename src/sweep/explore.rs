//! Asks the strategy for trials until it, the trial count or the budget says stop.

use anyhow::Result;

use crate::policy::pruning::PRUNED_NOISE;
use super::session::{Progress, Purpose, Session};
use super::{diagnose, fixes, named, simplify};
use crate::analysis::{Entry, Objection, hopeless};
use crate::error::unless_out_of_time;
use crate::journal::{Ending, Event, Phase, Trial};
use crate::search::{self, History, Observation, Probe, Proposal, Seen, Strategy, StrategyName};
use crate::space::{Effect, Point, Space};
use crate::policy::confirmation::LOOKS;
use crate::stats::{Rate, mean};
use crate::trial::{Outcome, Status};

/// The baseline is repeated after this many other trials, so that drift shows.
const TRIALS_BETWEEN_BASELINES: usize = 15;
/// The first trial gets at least this many times what the baseline takes, if the budget has it.
const FIRST_TRIAL_MARGIN: f64 = 2.0;

pub fn search(session: &mut Session) -> Result<()> {
    let ending = loop {
        let ending = unless_out_of_time(explore(session))?.unwrap_or(Ending::Budget);
        session.finish_all()?;
        let tried = session.standings.entries().len();
        let limit = unless_out_of_time(named::try_all(session))?.unwrap_or(Some(Ending::Budget));
        session.finish_all()?;
        // A value of which the strategy expected nothing may have shown it where to go on.
        if limit.is_some() || session.standings.entries().len() == tried {
            break limit.unwrap_or(ending);
        }
    };
    if session.races() && !session.record.plan.is_replay() {
        unless_out_of_time(simplify::simplify(session))?;
        session.finish_all()?;
    }
    session.append(Event::SearchEnded {
        ending,
        space_size: session.space.size() as f64,
        elapsed_s: session.elapsed_s(),
    })
}

fn explore(session: &mut Session) -> Result<Ending> {
    let (space, record) = (session.space.clone(), &session.record);
    let mut strategy = search::strategy(record.plan.search.strategy, record.plan.search.seed);
    let mut history = History {
        space: &space,
        observations: Vec::new(),
        probes: record.trials.iter().filter_map(|trial| probe(&space, trial)).collect(),
        pending: Vec::new(),
        spare: false,
        barred: Default::default(),
        cores: (!record.plan.is_replay()).then(|| record.cores_per_rank()),
        gpu: record.environment.device.id.is_accelerator(),
        launch_axes: session.launch_axes(),
        launch_s: session.launch_s(),
        trials_left: None,
        seconds_left: None,
    };
    let mut has_sought_period = false;
    loop {
        if !has_sought_period && session.running.is_empty() && diagnose::after_slow_step(session)? {
            has_sought_period = true;
            // The rates so far now hold their share of the periodic work.
            history.observations.clear();
        }
        if session.has_room() {
            match launch_next(session, strategy.as_mut(), &mut history)? {
                None => continue,
                Some(ending) if session.running.is_empty() => return Ok(ending),
                // What is still running may show that there is more to try.
                Some(_) => {}
            }
        }
        history.probes.extend(session.finish_next()?.and_then(|trial| probe(&space, &trial)));
    }
}

/// Starts one trial, or says why there is none to start.
fn launch_next(
    session: &mut Session,
    strategy: &mut dyn Strategy,
    history: &mut History,
) -> Result<Option<Ending>> {
    let (space, entries) = (history.space, session.standings.entries());
    let times: Vec<f64> = entries.iter().rev().take(10).map(|entry| entry.outcome().own_time_s()).collect();
    let trial_s = mean(&times).unwrap_or(0.0);
    let reserve_s = reserve_s(session);
    update_history(history, session, reserve_s, trial_s);
    let points = space.size().saturating_add(u128::from(!space.contains(space.baseline())));
    let complete = entries.len() as u128 >= points
        && space.points().all(|point| session.standings.get(&point).is_some());
    if complete {
        return Ok(Some(Ending::Complete));
    } else if history.trials_left == Some(0) {
        return Ok(Some(Ending::Trials));
    } else if history.seconds_left.is_some_and(|left_s| left_s <= 0.0) {
        return Ok(Some(Ending::Budget));
    }
    outlook(session, points, trial_s);
    let mut proposal = fixes::opening_trial(session)
        .map(Proposal::trial)
        .or_else(|| strategy.propose(history))
        .or_else(|| fixes::on_leader(session).map(Proposal::trial));
    // An idle slot gets a spare trial only while a regular one is running. Otherwise the search would
    // never end.
    if proposal.is_none() && session.running.iter().any(|trial| !trial.spare) && history.trials_left.is_none()
    {
        history.spare = true;
        proposal = strategy.propose(history);
    }
    let Some(Proposal { point, probe: stage }) = proposal else {
        // The strategy may want a trial that the budget cannot pay for, such as a compilation.
        let was_limited = history.seconds_left.take().is_some() && session.running.is_empty();
        let wants_more = was_limited && strategy.propose(history).is_some();
        return Ok(Some(if wants_more { Ending::Budget } else { Ending::NoGainLeft }));
    };
    let (purpose, point) = match stage {
        Some(stage) => (Purpose { probe: Some(stage.into()), ..Phase::Probe.into() }, point),
        None if baseline_is_due(session) => (Phase::Baseline.into(), space.baseline().clone()),
        None => (Phase::Search.into(), baseline_at_same_work(session, &point).unwrap_or(point)),
    };
    session.launch(purpose, &point, reserve_s, history.spare).map(|()| None)
}

/// The time to leave for confirmation. With nothing tried there is nothing to confirm, so the first trial
/// may use some of it.
fn reserve_s(session: &Session) -> f64 {
    let spare_s = match (session.standings.entries(), session.left_s()) {
        ([baseline], Some(left_s)) => left_s - FIRST_TRIAL_MARGIN * session.repeat_cost_s(baseline),
        _ => f64::INFINITY,
    };
    session.reserve_s().min(spare_s.max(0.0))
}

fn update_history(history: &mut History, session: &Session, reserve_s: f64, trial_s: f64) {
    let entries = session.standings.entries();
    let known = history.observations.len();
    history.observations.extend(entries[known..].iter().map(|entry| observe(session, entry)));
    let news = session.running.iter().filter(|trial| trial.purpose.phase != Phase::Baseline);
    let pending = news.filter_map(|trial| {
        let probe = trial.purpose.probe.and_then(|probe| probe.stage());
        Some(Proposal { point: history.space.point(&trial.config)?, probe })
    });
    (history.pending, history.spare) = (pending.collect(), false);
    history.barred = session.standings.barred().into_keys().collect();
    if session.races() {
        history.barred.extend(hopeless::levels(&session.standings).into_keys());
        history.barred.extend(fixes::trailing_cache(session));
    }
    history.trials_left = session.trials_left();
    history.seconds_left = session.left_s().map(|left_s| {
        // The strategy's own trials cover many of those that are owed, so at most half of its time is set aside.
        let owed_s = (named::owed(session).len() + simplify::owed(session)) as f64 * trial_s;
        left_s - reserve_s - owed_s.min((left_s - reserve_s).max(0.0) / 2.0)
    });
}

fn outlook(session: &mut Session, points: u128, trial_s: f64) {
    let search = session.record.plan.search;
    let most = usize::try_from(points).unwrap_or(usize::MAX).min(search.trials.unwrap_or(usize::MAX));
    // `auto` stops by itself, at a count that nobody knows yet.
    let total = (search.strategy != StrategyName::Auto || search.trials.is_some()).then_some(most);
    let tried = session.standings.entries().len();
    let confirming = LOOKS[0] * (1 + session.candidates().len());
    let slots = session.executor.pool.slot_count() as f64;
    let by_count =
        total.map(|total| (total.saturating_sub(tried) as f64 / slots + confirming as f64) * trial_s);
    session.show(Progress::Outlook {
        tried,
        total,
        left_s: by_count.into_iter().chain(session.left_s()).reduce(f64::min),
    });
}

fn baseline_is_due(session: &Session) -> bool {
    let since = session.record.trials.iter().rev().take_while(|trial| trial.phase != Phase::Baseline);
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
    let is_new = session.standings.get(&carried).is_none() && !session.is_running(&carried);
    (is_grid && space.contains(&carried) && is_new).then_some(carried)
}

fn observation(point: Point, outcome: &Outcome, rate: Option<Rate>) -> Observation {
    let least_noise = if outcome.status == Status::Pruned { PRUNED_NOISE } else { 0.0 };
    let seen = match rate {
        Some(rate) => Seen::Rate { per_s: rate.per_s, noise: (rate.margin() / 2.0).clamp(least_noise, 0.5) },
        None if outcome.status == Status::Oom => Seen::OutOfMemory,
        None => Seen::Failed,
    };
    Observation {
        point,
        seen,
        cost_s: outcome.own_time_s(),
        wait_share: outcome.wait_share(),
        busy_cores: outcome.usage.busy_cores.map(|cores| cores / outcome.rank_count() as f64),
    }
}

fn observe(session: &Session, entry: &Entry) -> Observation {
    let mut seen = observation(entry.point.clone(), entry.outcome(), session.standings.job_rate(entry));
    // The job's rate includes filling a cache. Meanwhile the loop waits as the baseline's does, which
    // workers can shorten, although a trial with the cache filled does not wait at all.
    if let (Some(share), Some(baseline)) =
        (session.standings.caching_share(entry), session.standings.baseline())
    {
        let filling = observation(baseline.point.clone(), baseline.outcome(), None);
        let mixed =
            |own: Option<f64>, other: Option<f64>| own.map(|own| own + share * (other.unwrap_or(own) - own));
        seen.wait_share = mixed(seen.wait_share, filling.wait_share);
        seen.busy_cores = mixed(seen.busy_cores, filling.busy_cores);
    }
    match entry.objection {
        // The search needs the baseline's rate for comparison, even when the baseline may not win.
        _ if entry.point == *session.space.baseline() => {
            seen.cost_s = session.repeat_cost_s(entry).min(seen.cost_s)
        }
        Some(Objection::OverLimit { .. }) => seen.seen = Seen::OutOfMemory,
        Some(_) => seen.seen = Seen::Failed,
        None => {}
    }
    seen
}

fn probe(space: &Space, trial: &Trial) -> Option<Probe> {
    let point = space.point(&trial.config).filter(|point| space.config(point) == trial.config)?;
    Some(Probe {
        stage: trial.probe?.stage()?,
        result: observation(point, &trial.outcome, trial.outcome.rate),
    })
}
