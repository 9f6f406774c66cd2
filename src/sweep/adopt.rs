//! Has each winner written as a command and a patch, and proves the first of them in a new launch.

use anyhow::Result;

use super::session::{Progress, Session};
use crate::analysis::adoption::{self, Adoption, Proof};
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::{Summary, Verdict, Winner};
use crate::error::unless_out_of_time;
use crate::journal::{Event, Patched, Phase, Record};
use crate::protocol::adoption::{Job, Proposal};
use crate::runner::script;
use crate::space::Config;
use crate::trial::Outcome;
use crate::workload::Workload;

/// Says whether a winner has thereby run from the script's start.
pub fn write_and_prove(session: &mut Session) -> Result<bool> {
    let summary = Summary::new(&session.record, &session.standings);
    let tunes_validation = !Validation::new(&session.record).settings().is_empty();
    let mut winners = vec![&summary.best_same_recipe, &summary.best];
    winners.dedup_by_key(|winner| &winner.setting.config);
    winners.retain(|winner| !winner.changes.is_empty() || tunes_validation);
    let mut has_run = false;
    for winner in winners {
        let may_launch = !has_run && winner.verdict != Verdict::Unconfirmed;
        adopt(session, winner, may_launch)?;
        let adoption = Adoption::of(&session.record, &session.standings, winner);
        has_run |= !winner.changes.is_empty() && adoption.is_some_and(|it| it.status != Proof::Unproven);
    }
    Ok(has_run)
}

fn adopt(session: &mut Session, winner: &Winner, may_launch: bool) -> Result<()> {
    let config = &winner.setting.config;
    if session.record.patched(config).is_some_and(|patched| patched.outcome.is_some()) {
        return Ok(());
    }
    let Some(mut job) = job(&session.record, config) else { return Ok(()) };
    loop {
        let proposal = match script::propose(&job) {
            Ok(proposal) => proposal,
            Err(error) => {
                session.show(Progress::News(&format!("No patch could be written: {error:#}")));
                return Ok(());
            }
        };
        let changes_something = !proposal.files.is_empty()
            || proposal.command != job.command
            || winner.changes.iter().any(|change| !job.settings.contains_key(&change.knob));
        let outcome =
            if may_launch && changes_something { launch(session, config, &proposal)? } else { None };
        let patched = Patched { config: config.clone(), proposal, outcome, elapsed_s: session.elapsed_s() };
        if patched.outcome.is_none() && session.record.patched(config).is_some() {
            return Ok(());
        }
        let mut ignored: Vec<String> = adoption::mismatches(&session.record, &patched).into_keys().collect();
        ignored.retain(|name| patched.proposal.by_setting.contains(name));
        session.append(Event::Patched(Box::new(patched)))?;
        // The script may overrule its own option, or cap it. Then the source is edited, once.
        if ignored.is_empty() || !job.in_source.is_empty() {
            return Ok(());
        }
        job.in_source = ignored;
    }
}

/// `None` if the budget has no room for it.
fn launch(session: &mut Session, config: &Config, proposal: &Proposal) -> Result<Option<Box<Outcome>>> {
    let entry = session.space.point(config).and_then(|point| session.standings.get(&point));
    if !entry.is_some_and(|entry| session.has_time_to_launch(entry)) {
        return Ok(None);
    }
    let (purpose, injected) = (Phase::Confirm.into(), adoption::to_set(&session.record, config));
    let mut request = session.request(purpose, config, session.left_s())?;
    request.config.retain(|name, _| !injected.contains_key(name));
    request.log.set_file_name(format!("patched-{}.log", session.record.patched.len()));
    request.patched = Some(proposal.clone());
    session.show(Progress::Running { phase: Phase::Confirm, changes: session.record.plan.changes(config) });
    Ok(unless_out_of_time(session.attempt(purpose, request))?.map(Box::new))
}

/// `None` unless a trial of a script has noted its layout.
fn job(record: &Record, config: &Config) -> Option<Job> {
    let Workload::Script(script) = &record.plan.workload else { return None };
    let inspected = record.trials.iter().find(|trial| trial.outcome.inspection.is_some())?;
    let mut own = inspected.outcome.ready.as_ref()?.effective.clone();
    own.retain(|name, _| !script.filled(&record.plan.to_apply(&inspected.config)).1.contains_key(name));
    let validation = record.validation.first();
    let may_change = |outcome: &Outcome| {
        outcome.loader().is_some_and(|loader| loader.streams)
            || outcome.data_check.as_ref().is_some_and(|check| !check.hazards.is_empty())
    };
    Some(Job {
        folder: script.folder.clone(),
        command: script.command.clone(),
        started_as: script.filled(&inspected.config).0.command,
        sources: record.sources().into_keys().collect(),
        workers: crate::analysis::Workers::change(record, config),
        device: record.environment.device.id.kind().to_owned(),
        settings: adoption::to_set(record, config),
        own,
        in_source: Vec::new(),
        validation: Validation::new(record).settings(),
        validation_stacks: record.schedule().map(|it| it.loader_stacks.clone()).unwrap_or_default(),
        validation_must_stay: validation.is_some_and(may_change),
        layout: inspected.outcome.inspection.as_ref()?.layout.clone()?,
    })
}
