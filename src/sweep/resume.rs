//! Begins a journal or continues it, and refuses one whose trials measured something else.

use std::path::Path;

use anyhow::Result;

use super::setup::Setup;
use crate::analysis::setup;
use crate::error::bad_input;
use crate::journal::{Doubt, Environment, Event, Journal, Plan, Record, staleness};
use crate::protocol::trial::Device;
use crate::space::{Config, describe};
use crate::spec::Spec;
use crate::stats::Rate;
use crate::trial::Outcome;
use crate::workload::Workload;

/// Two baselines whose rates differ by more than this factor have not timed the same job.
const SAME_JOB_FACTOR: f64 = 1.5;

fn require_same(what: &str, before: &str, now: &str) -> Result<()> {
    if before == now {
        return Ok(());
    }
    Err(bad_input!(
        "cannot resume: {what} was {before} and is now {now}. Add --fresh to set the old results aside, or choose another --out"
    ))
}

fn name(workload: &Workload) -> String {
    match workload {
        Workload::Script(script) => {
            let network = if script.allow_network { ", with --allow-network" } else { "" };
            format!("{:?} with env {:?} in {}{network}", script.command, script.env, script.folder.display())
        }
        other => setup::subject(other),
    }
}

/// Points the record at the workload's files, if those have moved along with the results in `out`.
fn follow_move(record: &mut Record, spec: &Spec, out: &Path) -> Result<()> {
    let elsewhere = spec.workload.path().filter(|&path| record.plan.workload.path() != Some(path));
    let Some(now) = elsewhere else { return Ok(()) };
    let found = record.find_path(out, None).map_err(|Doubt { why, .. }| {
        bad_input!(
            "cannot resume in {}: {why}. Add --fresh to set the old results aside, or resume where the sweep began",
            now.display()
        )
    })?;
    if found.as_deref() == Some(now) {
        record.move_to(now);
    }
    Ok(())
}

/// The part of the check that needs nothing to run. Gives the record with its files where they are now.
pub fn check_workload(mut record: Record, spec: &Spec, out: &Path) -> Result<Record> {
    if record.trials.is_empty() {
        return Ok(record);
    }
    follow_move(&mut record, spec, out)?;
    if record.plan.workload != spec.workload {
        let before = record.plan.secrets().mask_workload(&record.plan.workload);
        require_same("the workload", &name(&before), &name(&spec.secrets().mask_workload(&spec.workload)))?;
        // The difference is masked. Going on would leave `run` with the old secret.
        return Err(bad_input!(
            "cannot resume: a secret in the command or its variables has changed. Add --fresh to set the old results aside. \
             A secret that is exported in the shell instead may change freely"
        ));
    }
    staleness::refuse_if_changed(&record, &spec.workload)?;
    // The seed sets the weights and the first batches, whose losses are compared across trials.
    require_same("the seed", &record.plan.search.seed.to_string(), &spec.search.seed.to_string())?;
    Ok(record)
}

/// Whether a sweep can take up the baseline and the probes of a `diagnosis` of its workload. The data may have changed
/// since, which shows in the baseline that the sweep has `surveyed`.
pub fn is_of_this_job(diagnosis: &Record, setup: &Setup, surveyed: Option<&Outcome>) -> bool {
    let Some((earlier, rate)) = diagnosis.trials.first().and_then(|it| Some((&it.outcome, it.outcome.rate?)))
    else {
        return false;
    };
    let has_same_data = |now: &Outcome| {
        let factor = |now: Rate| (now.per_s / rate.per_s).max(rate.per_s / now.per_s);
        now.samples_per_epoch() == earlier.samples_per_epoch()
            && now.rate.map(factor) <= Some(SAME_JOB_FACTOR)
    };
    diagnosis.environment.autotune_version == setup.environment.autotune_version
        && diagnosis.plan.baseline == setup.plan.baseline
        && surveyed.is_none_or(has_same_data)
        && check(diagnosis, &setup.environment, &setup.plan).is_ok()
}

/// Journals whatever is new about the environment and the plan.
pub fn begin_or_continue(
    journal: &mut Journal,
    found: Option<Record>,
    environment: Environment,
    plan: Plan,
) -> Result<Record> {
    let Some(mut record) = found else {
        journal.append(&Event::Environment(environment.clone().into()))?;
        journal.append(&Event::Spec(plan.clone().into()))?;
        return Ok(Record::new(environment, plan));
    };
    if !record.trials.is_empty() {
        check(&record, &environment, &plan)?;
    }
    let environment = record.trials.is_empty().then_some(Event::Environment(environment.into()));
    let plan = (record.plan != plan || record.diagnosis_only).then(|| Event::Spec(plan.into()));
    // A plan in a new folder moves the recorded files along, so it comes before a new list of them.
    for event in plan.into_iter().chain(environment) {
        journal.append(&event)?;
        record.apply(event);
    }
    Ok(record)
}

fn check(record: &Record, environment: &Environment, plan: &Plan) -> Result<()> {
    let device = |environment: &Environment| {
        let name = environment.device.name.as_ref().or(environment.machine.cpu.as_ref());
        format!(
            "{} ({}, {} cores)",
            environment.device.id,
            name.map_or("unnamed", String::as_str),
            environment.machine.cores
        )
    };
    let slots =
        |environment: &Environment| environment.machine.share.map_or(1, |share| share.slots).to_string();
    if !plan.is_replay() {
        require_same("the number of devices", &slots(&record.environment), &slots(environment))?;
        require_same("the device", &device(&record.environment), &device(environment))?;
    }
    let torch = |environment: &Environment| environment.device.torch_version.clone().unwrap_or_default();
    require_same("the torch version", &torch(&record.environment), &torch(environment))?;
    let knobs = |plan: &Plan| format!("[{}]", plan.baseline.keys().cloned().collect::<Vec<_>>().join(", "));
    require_same("the list of knobs", &knobs(&record.plan), &knobs(plan))?;
    let shared = |of: &Plan, and: &Plan| -> Config {
        of.own.clone().into_iter().filter(|(name, _)| and.own.contains_key(name)).collect()
    };
    require_same(
        "what the script sets",
        &describe(&shared(&record.plan, plan)),
        &describe(&shared(plan, &record.plan)),
    )
}

/// For what measures a finished sweep's winner again.
pub fn check_device(before: &Device, now: &Device) -> Result<()> {
    let name = |device: &Device| match &device.name {
        Some(name) => format!("{} ({name})", device.id),
        None => device.id.to_string(),
    };
    if name(before) == name(now) {
        return Ok(());
    }
    let why = now.cpu_reason.as_ref().map(|why| format!(", because {why}")).unwrap_or_default();
    Err(bad_input!(
        "the sweep ran on {} and this would run on {}{why}. Run it where the sweep ran, or repeat the sweep here",
        name(before),
        name(now)
    ))
}
