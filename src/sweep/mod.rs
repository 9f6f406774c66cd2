//! The loop that joins it all: plan, search, simplify, confirm, prove, with every result journalled.

pub mod budget;
mod confirm;
mod default_space;
mod diagnose;
mod explore;
mod fixes;
mod named;
mod plan;
mod preview;
mod proof;
mod resume;
pub mod session;
mod setup;
mod simplify;

use std::path::Path;

use anyhow::Result;
pub use preview::{Preview, preview};
pub use session::Progress;
use session::{Purpose, Session};
pub use setup::Executor;

use crate::analysis::{Workers, waste};
use crate::journal::{self, Event, Journal, Phase, Record};
use crate::protocol::trial::Probe;
use crate::search::StrategyName;
use crate::spec::Spec;
use crate::trial::Outcome;

/// Runs or resumes the sweep in `out`. `found` is what the journal already holds.
pub fn run(
    spec: &Spec,
    mut executor: Executor,
    out: &Path,
    journal: &mut Journal,
    mut found: Option<Record>,
    observer: &mut dyn FnMut(Progress),
) -> Result<()> {
    if let Some(record) = &mut found {
        resume::follow_move(record, spec, out)?;
        resume::check_workload(record, spec)?;
    }
    let spent_s = found.as_ref().map_or(0.0, |record| record.elapsed_s);
    let number = found.as_ref().map_or(0, |record| record.trials.len());
    let mut setup = executor.set_up(spec, &session::log_path(out, number)?, found.as_ref(), &mut |news| {
        observer(Progress::News(news))
    })?;
    setup.plan.results_folder = Some(journal::resolved(out));
    let record = match found {
        Some(mut record) => {
            if number > 0 {
                resume::check(&record, &setup.environment, &setup.plan)?;
            }
            let environment = (number == 0).then_some(Event::Environment(setup.environment.into()));
            let plan = (record.plan != setup.plan).then(|| Event::Spec(Box::new(setup.plan)));
            // A plan in a new folder moves the recorded files along, so it comes before a new list of them.
            for event in plan.into_iter().chain(environment) {
                journal.append(&event)?;
                record.apply(event);
            }
            record
        }
        None => {
            journal.append(&Event::Environment(setup.environment.clone().into()))?;
            journal.append(&Event::Spec(Box::new(setup.plan.clone())))?;
            Record::new(setup.environment, setup.plan)
        }
    };
    let mut session = Session::new(executor, setup.space, out, journal, record, spent_s, observer);
    session.named = spec.knobs.iter().filter(|knob| knob.named).map(|knob| knob.name.clone()).collect();
    // A fix that has been detected gets a trial as surely as a value that the user has listed.
    let offered = session.record.inspected().or(setup.baseline.as_ref()).map(waste::offered_fixes);
    session.named.extend(offered.into_iter().flatten().map(|(name, _)| name.to_owned()));
    measure_baseline(&mut session, setup.baseline, setup.launches)?;
    if session.record.ended.is_none() {
        diagnose::before_search(&mut session)?;
        explore::search(&mut session)?;
    }
    if !session.record.plan.is_replay() {
        session.keep_one_slot();
        confirm::confirm(&mut session)?;
        diagnose::after_confirmation(&mut session)?;
        proof::prove(&mut session)?;
    }
    Ok(())
}

/// Measures the baseline and probes it, into a journal that is still empty.
pub fn diagnose(
    spec: &Spec,
    mut executor: Executor,
    out: &Path,
    journal: &mut Journal,
    observer: &mut dyn FnMut(Progress),
) -> Result<()> {
    // Nothing is searched, so no space is too large for its strategy.
    let mut spec = spec.clone();
    spec.search.strategy = StrategyName::Auto;
    let mut setup = executor
        .set_up(&spec, &session::log_path(out, 0)?, None, &mut |news| observer(Progress::News(news)))?;
    setup.plan.results_folder = Some(journal::resolved(out));
    let mut record = Record::new(setup.environment.clone(), setup.plan.clone());
    for event in [
        Event::Environment(Box::new(setup.environment)),
        Event::Spec(Box::new(setup.plan)),
        Event::DiagnosisOnly,
    ] {
        journal.append(&event)?;
        record.apply(event);
    }
    let mut session = Session::new(executor, setup.space, out, journal, record, 0.0, observer);
    measure_baseline(&mut session, setup.baseline, setup.launches)?;
    diagnose::alone(&mut session)
}

/// `surveyed` is its result, if setting up has measured it. That took `launches` in any case.
fn measure_baseline(session: &mut Session, surveyed: Option<Outcome>, launches: u32) -> Result<()> {
    session.uncounted_launches = launches;
    let baseline = session.space.baseline().clone();
    if let Some(outcome) = surveyed.filter(|_| session.standings.baseline().is_none()) {
        // Later epochs find the cache filled, so this rate is not the job's.
        let check = outcome.data_check.as_deref();
        let purpose = match check.and_then(|check| Workers::of(&outcome).lasting_cache(check)) {
            Some(_) => Purpose { probe: Some(Probe::FirstEpoch), ..Phase::Probe.into() },
            None => Phase::Baseline.into(),
        };
        session.keep(purpose, session.space.config(&baseline), outcome)?;
    }
    if session.standings.baseline().is_none() {
        session.measure(Phase::Baseline.into(), &baseline)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
