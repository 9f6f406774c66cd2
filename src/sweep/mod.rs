//! A sweep from start to end: survey, plan, baseline, search, confirmation, diagnosis and proof.
//!
//! Each trial takes one way. `next_trial/` chooses it, `budget/` says how long it may take, and `session/`
//! requests it from a slot and journals its outcome. A resumed sweep skips what its journal already holds.

pub mod budget;
mod default_space;
mod diagnose;
mod next_trial;
mod plan;
mod preview;
mod proof;
mod quality;
mod resume;
mod session;
mod setup;

use std::path::Path;

use anyhow::Result;
use next_trial::explore::Explorer;
use next_trial::{Decision, confirm, listed, simplify};
pub use preview::{Preview, preview};
pub use quality::Finished;
pub use resume::check_device;
use session::Session;
pub use session::{Progress, log_path};
pub use setup::{Executor, plain_request};

use crate::analysis::Workers;
use crate::error::unless_out_of_time;
use crate::journal::{Ending, Event, Journal, Purpose, Record};
use crate::protocol::trial::Probe;
use crate::search::StrategyName;
use crate::spec::Spec;
use crate::trial::Outcome;

/// Runs or resumes the sweep in `out`. `found` is what the journal already holds.
pub fn run(
    spec: &Spec,
    executor: Executor,
    out: &Path,
    journal: &mut Journal,
    found: Option<Record>,
    observer: &mut dyn FnMut(Progress),
) -> Result<()> {
    let (mut session, surveyed) = Session::start(spec, executor, out, journal, found, observer)?;
    let ended = run_stages(&mut session, surveyed);
    let stopped = session.stop();
    ended.and(stopped)
}

fn run_stages(session: &mut Session, surveyed: Option<Outcome>) -> Result<()> {
    measure_baseline(session, surveyed)?;
    if session.record.ended.is_none() {
        if !session.record.plan.is_replay() {
            session.show(Progress::Expected(session.outlook().1));
        }
        diagnose::before_search(session)?;
        search(session)?;
    }
    if !session.record.plan.is_replay() {
        session.executor.pool.keep_one_slot();
        confirm(session)?;
        diagnose::after_confirmation(session)?;
        proof::prove(session)?;
    }
    Ok(())
}

/// Measures the baseline and probes it, into a journal that is still empty.
pub fn diagnose(
    spec: &Spec,
    executor: Executor,
    out: &Path,
    journal: &mut Journal,
    observer: &mut dyn FnMut(Progress),
) -> Result<()> {
    // Nothing is searched, so no space is too large for its strategy.
    let mut spec = spec.clone();
    spec.search.strategy = StrategyName::Auto;
    let (mut session, surveyed) = Session::start(&spec, executor, out, journal, None, observer)?;
    session.append(Event::DiagnosisOnly)?;
    measure_baseline(&mut session, surveyed)?;
    diagnose::alone(&mut session).and(session.stop())
}

fn measure_baseline(session: &mut Session, surveyed: Option<Outcome>) -> Result<()> {
    (session.observer)(Progress::Started { record: &session.record, points: session.space.size() });
    let config = session.space.config(session.space.baseline());
    // Before a search, an earlier diagnosis's rate is joined by a recent one.
    let is_before_search = session.record.ended.is_none() && session.standings.entries().len() <= 1;
    let is_wanted = is_before_search && session.standings.cache().is_none();
    if let Some(outcome) = surveyed.filter(|_| is_wanted || session.standings.baseline().is_none()) {
        // If the data set has a cache of its own, later epochs find that filled, so this rate is not the job's.
        let cache =
            outcome.data_check.as_deref().and_then(|check| Workers::of(&outcome).lasting_cache(check));
        let purpose = if cache.is_some() { Purpose::Probe(Probe::FirstEpoch) } else { Purpose::Baseline };
        session.keep(purpose, config.clone(), outcome)?;
    }
    if session.standings.baseline().is_none() {
        session.measure(Purpose::Baseline, config, session.budget().left_s())?;
    }
    Ok(())
}

/// Follows the strategy, tries the values that the user has listed, and then drops needless changes.
fn search(session: &mut Session) -> Result<()> {
    let space = session.space.clone();
    let ending = loop {
        let mut explorer = Explorer::new(&space, session);
        let ending = run_trials(session, |session| explorer.next(session))?;
        let tried = session.standings.entries().len();
        let limit = run_trials(session, listed::next)?;
        // A value of which the strategy expected nothing may have shown it where to go on.
        if limit.is_some() || session.standings.entries().len() == tried {
            break limit.or(ending).unwrap_or(Ending::NoGainLeft);
        }
    };
    run_trials(session, |session| simplify::next(session).into())?;
    let (space_size, elapsed_s) = (space.size() as f64, session.budget().elapsed_s);
    session.append(Event::SearchEnded { ending, space_size, elapsed_s })
}

/// Measures the winners against the baseline again, since the fastest of many trials was partly lucky.
fn confirm(session: &mut Session) -> Result<()> {
    if session.standings.baseline().is_none_or(|baseline| baseline.rate().is_none()) {
        return Ok(());
    }
    if session.record.finalists.is_none() {
        session.append(Event::Finalists(confirm::finalists(session)))?;
    }
    let mut round = Vec::new();
    run_trials(session, |session| confirm::next(session, &mut round).into()).map(drop)
}

/// Keeps the slots busy with the trials that `choose` gives, until it has no more or the time is up.
fn run_trials(session: &mut Session, mut choose: impl FnMut(&Session) -> Decision) -> Result<Option<Ending>> {
    let mut run = || loop {
        match session.has_room().then(|| choose(session)) {
            Some(Decision::Trial(trial)) => {
                trial.outlook.into_iter().for_each(|outlook| session.show(outlook));
                let left_s = session.budget().left_beyond(trial.reserve_s);
                let config = session.space.config(&trial.point).into_iter().chain(trial.factors).collect();
                session.launch(trial.purpose, config, left_s, trial.spare)?;
            }
            Some(Decision::FindPeriod) => diagnose::find_period(session)?,
            Some(Decision::Stop(ending)) if session.running.is_empty() => return Ok(ending),
            // What is still running may show that there is more to try.
            Some(Decision::Stop(_)) | None => session.finish_next()?,
        }
    };
    let ending = unless_out_of_time(run())?.unwrap_or(Some(Ending::Budget));
    while !session.running.is_empty() {
        unless_out_of_time(session.finish_next())?;
    }
    Ok(ending)
}

#[cfg(test)]
mod tests;
