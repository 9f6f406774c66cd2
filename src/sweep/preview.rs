//! What a sweep would do, without doing it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Executor, budget, plan};
use crate::device::DeviceId;
use crate::journal::MaskedLevels;
use crate::journal::Search;
use crate::protocol::trial::Device;
use crate::runner::Survey;
use crate::search::StrategyName;
use crate::slots::slurm::Srun;
use crate::space::{Config, Value};
use crate::spec::Spec;

#[derive(Debug, Serialize)]
pub struct Preview {
    /// `None` for a workload that was not run, whose device, own settings and inert knobs are unknown.
    pub device: Option<DeviceId>,
    pub cpu_reason: Option<String>,
    pub strategy: StrategyName,
    pub space: BTreeMap<String, Vec<Value>>,
    pub baseline: Config,
    pub inert_knobs: BTreeMap<String, String>,
    pub points: f64,
    pub most_trials: f64,
    /// A rough figure for the search, where the number of trials is known.
    pub estimated_s: Option<f64>,
    pub slots: usize,
    /// The options with which each slot is asked for.
    pub srun: Option<Vec<String>>,
}

/// Writes nothing. A script is run, for one protected burst, only if its space has to be read from it.
/// Nothing is submitted to Slurm.
pub fn preview(spec: &Spec, mut executor: Executor) -> Result<Preview> {
    let unseen = spec.on_slurm || spec.workload.is_script() && !spec.uses_default_space();
    let scratch = tempfile::tempdir().context("cannot create a temporary folder; check TMPDIR")?;
    let setup = if unseen {
        // Assuming CUDA keeps every listed value.
        let device = Device { id: DeviceId::Cuda(None), ..Default::default() };
        executor.plan(spec, &Survey { device, ..Survey::default() }, None)?
    } else {
        let unlimited = Spec { search: Search { budget_s: None, ..spec.search }, ..spec.clone() };
        let survey = executor.survey(&unlimited, &scratch.path().join("log"), true, &mut |_| {})?;
        executor.plan(spec, &survey, survey.baseline.as_ref())?
    };
    let (plan, space) = (setup.plan, setup.space);
    let points = space.size() as f64;
    let most_trials = (points + f64::from(!space.contains(space.baseline())))
        .min(plan.search.trials.map_or(f64::MAX, |trials| trials as f64));
    let counted =
        !plan.is_replay() && (plan.search.strategy != StrategyName::Auto || plan.search.trials.is_some());
    let values = |axis: &crate::space::Axis| {
        axis.choices().into_iter().map(|level| axis.levels[level].clone()).collect()
    };
    let (secrets, mut axes) = (spec.secrets(), plan.axes.clone());
    let mut baseline = if unseen { plan::given_baseline(spec) } else { plan.baseline };
    MaskedLevels::replace_in(&mut axes, &secrets).apply(&mut baseline);
    let masked = |srun: Srun| srun.arguments.iter().map(|word| secrets.mask(word)).collect();
    let slots = executor.pool.slot_count();
    Ok(Preview {
        slots,
        srun: spec.on_slurm.then(|| Srun::here(&spec.slurm)).transpose()?.map(masked),
        device: (!unseen).then_some(setup.environment.device.id),
        cpu_reason: setup.environment.device.cpu_reason,
        strategy: plan.search.strategy,
        space: axes.iter().map(|axis| (axis.name.clone(), values(axis))).collect(),
        baseline,
        inert_knobs: plan.inert,
        points,
        most_trials,
        estimated_s: counted.then(|| {
            (most_trials * budget::GUESSED_TRIAL_S / slots as f64)
                .min(plan.search.budget_s.unwrap_or(f64::MAX))
        }),
    })
}
