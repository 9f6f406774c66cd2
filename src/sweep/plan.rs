//! Resolves what the user asked for against what can act on this device and workload.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::default_space;
use crate::analysis::waste;
use crate::error::bad_input;
use crate::journal::{Plan, Search};
use crate::machine::Machine;
use crate::protocol::trial::Finding;
use crate::runner::Survey;
use crate::search::StrategyName;
use crate::space::{Axis, Config, Effect, Value, describe, knob};
use crate::spec::{KnobSpec, Spec};
use crate::trial::Outcome;
use crate::workload::Workload;

/// The number of trials for a strategy that would otherwise go on until the space is used up.
const DEFAULT_TRIALS: usize = 30;

/// As much of the baseline as is known before the workload has run.
pub fn given_baseline(spec: &Spec) -> Config {
    let passed = spec.workload.placeholders();
    let firsts = spec
        .knobs
        .iter()
        .filter(|knob| passed.contains(&knob.name))
        .map(|knob| (knob.name.clone(), knob.values[0].clone()));
    firsts.chain(spec.baseline.clone()).collect()
}

pub fn search(spec: &Spec) -> Search {
    let is_endless = matches!(spec.search.strategy, StrategyName::Random | StrategyName::Anneal)
        && spec.search.budget_s.is_none();
    Search { trials: spec.search.trials.or(is_endless.then_some(DEFAULT_TRIALS)), ..spec.search }
}

/// `inspected` is the trial in which a script's detectors ran. `recorded` holds the rows of a replay's table.
pub fn resolve(
    spec: &Spec,
    survey: &Survey,
    inspected: Option<&Outcome>,
    machine: &Machine,
    recorded: &[Config],
) -> Result<Plan> {
    let mut plan = Plan {
        workload: spec.workload.clone(),
        device: spec.device.clone(),
        axes: Vec::new(),
        baseline: Config::new(),
        own: Config::new(),
        inert: BTreeMap::new(),
        findings: survey.findings.clone(),
        search: search(spec),
        limits: spec.limits,
        job: spec.job,
        results_folder: None,
    };
    if plan.is_replay() {
        add_recorded(&mut plan, spec, recorded)?;
    } else {
        add_knobs(&mut plan, spec, survey, inspected, machine);
    }
    Ok(plan)
}

fn add_recorded(plan: &mut Plan, spec: &Spec, rows: &[Config]) -> Result<()> {
    let listed = |name: &str| spec.knobs.iter().find(|knob| knob.name == name).map(|knob| &knob.values);
    let in_space = |row: &&Config| {
        row.iter().all(|(name, value)| listed(name).is_none_or(|values| values.contains(value)))
    };
    let inside: Vec<&Config> = rows.iter().filter(in_space).collect();
    let first = inside.first().ok_or_else(|| {
        bad_input!("no row of the table has the values under [space]; list more, or remove [space]")
    })?;
    let mut wanted = (*first).clone();
    wanted.extend(
        spec.knobs
            .iter()
            .map(|knob| (knob.name.clone(), knob.values[0].clone()))
            .chain(spec.baseline.clone()),
    );
    let as_given = |row: &&Config| spec.baseline.iter().all(|(name, value)| row.get(name) == Some(value));
    let baseline =
        rows.iter().find(|row| **row == wanted).or_else(|| inside.iter().copied().chain(rows).find(as_given));
    plan.baseline = baseline
        .ok_or_else(|| bad_input!("no row of the table has the [baseline] {}", describe(&spec.baseline)))?
        .clone();
    for (name, value) in &plan.baseline {
        let values: Vec<Value> = inside.iter().map(|row| row[name].clone()).collect();
        plan.axes.push(Axis::new(name, &values, Effect::None, None).admitting(value));
    }
    Ok(())
}

fn add_knobs(plan: &mut Plan, spec: &Spec, survey: &Survey, inspected: Option<&Outcome>, machine: &Machine) {
    let (given, passed) = (given_baseline(spec), spec.workload.placeholders());
    let native = matches!(spec.workload, Workload::Native { .. });
    let mut survey = survey.clone();
    if machine.share.is_some() && !given.contains_key(knob::THREADS) {
        let why = "its default follows the cores, and a trial of the search has only a share of them";
        survey.inert.insert(knob::THREADS.to_owned(), why.to_owned());
    }
    let barred = inspected.map(waste::barred_fixes).unwrap_or_default();
    survey.inert.extend(barred.into_iter().map(|(name, why)| (name.to_owned(), why)));
    let offered = inspected.map(waste::offered_fixes).unwrap_or_default();
    let is_needless =
        |name: &str| !native && knob::FIXES.contains(&name) && offered.iter().all(|(fix, _)| *fix != name);
    let (survey, mut knobs) = (&survey, spec.knobs.clone());
    if spec.uses_default_space() {
        knobs = default_space::knobs(survey, machine, &given, native);
        knobs.retain(|knob| !passed.contains(&knob.name) && !survey.inert.contains_key(&knob.name));
        knobs.retain(|knob| !is_needless(&knob.name) && (native || knob.effect < Effect::Work));
        let unlisted: Vec<KnobSpec> = given
            .iter()
            .filter(|(name, _)| knobs.iter().all(|knob| knob.name != **name))
            .map(|(name, value)| KnobSpec::new(name, vec![value.clone()], false))
            .collect();
        knobs.extend(unlisted.into_iter().chain(spec.knobs.clone()));
        let considered = |name: &String| knob::find(name).is_some_and(|row| row.is_settable(native));
        plan.inert = survey
            .inert
            .clone()
            .into_iter()
            .filter(|(name, _)| considered(name) && !passed.contains(name) && !is_needless(name))
            .collect();
    }
    let workers = knobs.iter().find(|knob| knob.name == knob::NUM_WORKERS).map(|knob| knob.values.clone());
    let workers = workers.or_else(|| Some(vec![survey.current.get(knob::NUM_WORKERS)?.clone()]));
    let inline = workers.is_some_and(|counts| counts.iter().all(|count| *count == Value::Int(0)));
    for KnobSpec { name, mut values, effect, stage, .. } in knobs {
        let own = survey.current.get(&name).filter(|_| !native && !given.contains_key(&name));
        let mut inert = None;
        if !passed.contains(&name) {
            let lost = drop_idle_values(&name, &mut values, survey, native);
            let why = || match knob::find(&name) {
                Some(row) if native && !row.native => {
                    Some("it does not apply to the native runner".to_owned())
                }
                _ if inline && knob::NEED_WORKERS.contains(&name.as_str()) => {
                    Some("num_workers is 0".to_owned())
                }
                _ => lost.clone().filter(|_| values.len() == 1 && own.is_none_or(|own| *own == values[0])),
            };
            inert = survey.inert.get(&name).cloned().or_else(why);
            let skipped = lost.filter(|_| inert.is_none());
            plan.findings.extend(skipped.map(|why| Finding {
                code: "inert-value".to_owned(),
                message: format!("{name}: {why}, so it was left out."),
            }));
        }
        let baseline = given.get(&name).or(own).unwrap_or(&values[0]).clone();
        if let Some(why) = inert {
            values = vec![baseline.clone()];
            plan.inert.insert(name.clone(), why);
        }
        plan.own.extend(own.map(|own| (name.clone(), own.clone())));
        plan.axes.push(Axis::new(&name, &values, effect, stage).admitting(&baseline));
        plan.baseline.insert(name, baseline);
    }
}

/// Replaces a value that has no effect on this device with the equivalent one, and says why.
fn drop_idle_values(name: &str, values: &mut Vec<Value>, survey: &Survey, native: bool) -> Option<String> {
    let cuda = survey.device.id.is_cuda();
    let picked = if cuda { "cuda-graph" } else { "trace" };
    let (idle, same, why): (&str, Value, _) = match name {
        knob::PRECISION if !cuda => ("tf32", "fp32".into(), "needs CUDA"),
        knob::COMPILE if native && !cuda && values.contains(&"cuda-graph".into()) => {
            ("cuda-graph", false.into(), "needs CUDA")
        }
        knob::COMPILE if native && values.contains(&true.into()) => {
            (picked, true.into(), "is what `true` picks here")
        }
        _ => return None,
    };
    let found = values.contains(&idle.into());
    let mut seen = BTreeSet::new();
    *values = values
        .drain(..)
        .map(|value| if value == idle.into() { same.clone() } else { value })
        .filter(|value| seen.insert(value.clone()))
        .collect();
    found.then(|| format!("{idle} {why}"))
}
