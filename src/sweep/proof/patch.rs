//! Has a candidate written as a command and a patch. Where no patch can carry a change that matters, the
//! candidate is applied by `autotune run`.

use std::collections::BTreeMap;

use super::narrowing::{Candidate, VALIDATION};
use crate::analysis::{Workers, quality, rounding, winners};
use crate::journal::Record;
use crate::policy::proof::WORTH_A_WRAPPER;
use crate::protocol::patch::{Patch, PatchRequest};
use crate::runner::script;
use crate::space::{Value, knob};
use crate::sweep::session::Session;
use crate::trial::Outcome;

/// Takes the minor changes that cannot be written out of `candidate`.
pub fn write(session: &Session, candidate: &mut Candidate) -> Patch {
    while !candidate.attempt.through_run {
        let unwritten = match run_writer(&session.record, candidate) {
            Ok(patch) if patch.left_out.is_empty() => return patch,
            Ok(patch) => patch.left_out,
            Err(why) => {
                let validation = (!candidate.attempt.validation.is_empty()).then(|| VALIDATION.to_owned());
                let names = session.record.plan.to_set(&candidate.config).into_keys().chain(validation);
                names.map(|name| (name, why.clone())).collect()
            }
        };
        let mut rest = candidate.clone();
        unwritten.iter().for_each(|(name, why)| rest.leave_out(&session.space, name, why));
        let has_narrowed =
            rest.config != candidate.config || rest.attempt.validation != candidate.attempt.validation;
        if has_narrowed && rest.has_changes(&session.space) && !matter(session, candidate, &unwritten) {
            *candidate = rest;
        } else {
            candidate.attempt.left_out.extend(unwritten);
            candidate.attempt.through_run = true;
        }
    }
    let command = session.record.plan.workload.script().map_or(Vec::new(), |script| script.command.clone());
    Patch { command, files: Vec::new(), left_out: BTreeMap::new(), by_setting: Vec::new() }
}

/// Whether the trials leave it open that one of the `unwritten` knobs is worth a wrapper.
fn matter(session: &Session, candidate: &Candidate, unwritten: &BTreeMap<String, String>) -> bool {
    let Session { space, standings, .. } = session;
    let gain = |axis| {
        let point = space.point(&candidate.config)?;
        let without = standings.get(&winners::without(space, &point, axis))?;
        Some(standings.get(&point)?.rate()?.per_s / without.rate()?.per_s)
    };
    let mut axes = unwritten.keys().filter_map(|name| space.axis_index(name));
    axes.any(|axis| gain(axis).is_none_or(|gain| gain >= WORTH_A_WRAPPER))
}

fn run_writer(record: &Record, candidate: &Candidate) -> Result<Patch, String> {
    let request = request(record, candidate).ok_or("the script's source was not followed")?;
    script::write_patch(&request).map_err(|error| format!("no patch could be written: {error:#}"))
}

/// `None` unless a trial of a script has noted its layout.
fn request(record: &Record, candidate: &Candidate) -> Option<PatchRequest> {
    let script = record.plan.workload.script()?;
    let inspected = record.trials.iter().find(|trial| trial.outcome.inspection.is_some())?;
    let mut own = inspected.outcome.ready.as_ref()?.effective.clone();
    own.retain(|name, _| !script.filled(&record.plan.to_apply(&inspected.config)).1.contains_key(name));
    own.extend(
        proportional_rate(record).map(|rate| (knob::LEARNING_RATE_FACTOR.to_owned(), Value::Float(rate))),
    );
    let validation = record.validation.first();
    let may_change = |outcome: &Outcome| {
        outcome.loader().is_some_and(|loader| loader.streams)
            || outcome.data_check.as_ref().is_some_and(|check| !check.hazards.is_empty())
    };
    Some(PatchRequest {
        folder: script.folder.clone(),
        command: script.command.clone(),
        started_as: script.filled(&inspected.config).0.command,
        sources: record.sources().into_keys().collect(),
        workers: Workers::change(record, &candidate.config),
        device: record.environment.device.id.kind().to_owned(),
        settings: record.plan.to_set(&candidate.config),
        own,
        float32_layers: rounding::float32_layers(record, &candidate.config),
        in_source: candidate.attempt.in_source.clone(),
        validation: candidate.attempt.validation.clone(),
        validation_stacks: record.schedule().map(|it| it.loader_stacks.clone()).unwrap_or_default(),
        validation_must_stay: validation.is_some_and(may_change),
        layout: inspected.outcome.inspection.as_ref()?.layout.clone()?,
    })
}

/// The script's own learning rate, if a patch can scale all its rates by writing another in its place.
fn proportional_rate(record: &Record) -> Option<f64> {
    let outcome = &quality::trials(record, &record.plan.baseline).first()?.outcome;
    outcome
        .ready
        .as_ref()?
        .learning_rate
        .filter(|_| outcome.curve.as_ref().is_some_and(|it| it.traits.has_proportional_rates))
}
