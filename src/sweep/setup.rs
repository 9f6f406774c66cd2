//! Gets a workload's runner ready, and finds out what the sweep can do with it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{budget, plan};
use crate::error::bad_input;
use crate::journal::{Environment, Plan, Record};
use crate::machine::Machine;
use crate::protocol::trial::ScriptOptions;
use crate::runner::replay::Table;
use crate::runner::{self, Request, Survey};
use crate::search::StrategyName;
use crate::slots::slurm::Srun;
use crate::slots::{LocalPool, News, Pool, RemotePool, SimulatedPool};
use crate::space::{Config, Space};
use crate::spec::Spec;
use crate::trial::Outcome;
use crate::trial::meter::Effort;
use crate::workload::Workload;

/// More than a grid can finish in days.
const MAX_GRID_POINTS: u128 = 100_000;

/// What trials run on.
pub struct Executor {
    pub(super) pool: Box<dyn Pool>,
    /// A replay's column names and rows.
    pub(super) recorded: Vec<Config>,
    pub(super) machine: Machine,
}

/// A sweep that is ready to start.
pub(super) struct Setup {
    pub environment: Environment,
    pub plan: Plan,
    pub space: Space,
    /// The baseline's result, if setting up has measured it.
    pub baseline: Option<Outcome>,
    /// Those that setting up took, which `baseline` leaves out.
    pub launches: u32,
}

impl Executor {
    pub fn new(spec: &Spec) -> Result<Self> {
        let (began, machine, workload) = (Instant::now(), Machine::detect(), &spec.workload);
        let mut recorded = Vec::new();
        let pool: Box<dyn Pool> = match workload {
            Workload::Replay { table } => {
                let mut table = Table::read(table)?;
                let config = |row: &Vec<_>| table.knobs.iter().cloned().zip(row.iter().cloned()).collect();
                recorded = table.rows.iter().map(config).collect();
                table.timed = !spec.devices.is_empty();
                match spec.devices.len() {
                    0 => Box::new(LocalPool::new(Box::new(table), began)),
                    slots => Box::new(SimulatedPool::new(Box::new(table), slots)),
                }
            }
            _ if spec.on_slurm => {
                Box::new(RemotePool::on_slurm(workload, &spec.device, Srun::here(&spec.slurm)?))
            }
            _ if spec.devices.len() > 1 => {
                Box::new(RemotePool::sharing(workload, &spec.devices, machine.cores)?)
            }
            _ => Box::new(LocalPool::new(runner::open(workload, &spec.device)?, began)),
        };
        Ok(Self { pool, recorded, machine })
    }

    /// Surveys the workload and plans the sweep. The budget limits only the first survey, since one for a
    /// `resumed` sweep just checks that resuming is valid.
    pub(super) fn set_up(
        &mut self,
        spec: &Spec,
        log: &Path,
        resumed: Option<&Record>,
        news: News,
    ) -> Result<Setup> {
        let first = resumed.is_none_or(|record| record.trials.is_empty());
        let is_script = matches!(spec.workload, Workload::Script(_));
        let request = Request {
            config: plan::given_baseline(spec),
            probe: None,
            seed: spec.search.seed,
            shuffle_seed: spec.search.seed,
            inspect: first,
            script: ScriptOptions { check_data: first, ..ScriptOptions::default() },
            effort: Effort::SEARCH,
            rival: None,
            periodic: Vec::new(),
            // Only a script's survey is a trial.
            timeouts: budget::default_timeouts(spec.limits.trial_timeout_s.filter(|_| is_script)),
            deadline: spec
                .search
                .budget_s
                .filter(|_| first)
                .map(|budget_s| Instant::now() + Duration::from_secs_f64(budget_s)),
            reserve: Duration::ZERO,
            sustain: None,
            cold: false,
            patched: None,
            log: log.to_owned(),
        };
        let mut survey = self.pool.survey(&request, news)?;
        let inspected = resumed.filter(|_| !first).map_or(survey.baseline.as_ref(), Record::inspected);
        let mut setup = self.plan(spec, &survey, inspected)?;
        setup.launches = survey.baseline.as_mut().map_or(0, |outcome| std::mem::take(&mut outcome.launches));
        setup.baseline = survey
            .baseline
            .filter(|_| setup.plan.to_apply(&setup.plan.baseline) == setup.plan.to_apply(&request.config));
        Ok(setup)
    }

    pub(super) fn plan(&self, spec: &Spec, survey: &Survey, inspected: Option<&Outcome>) -> Result<Setup> {
        let machine = survey.machine.as_ref().unwrap_or(&self.machine);
        let plan = plan::resolve(spec, survey, inspected, machine, &self.recorded)?;
        let mut space = plan.space();
        if plan.is_replay() {
            let rows: BTreeSet<_> = self.recorded.iter().filter_map(|row| space.point(row)).collect();
            space = space.restricted(rows);
        } else if plan.search.strategy == StrategyName::Grid && space.size() > MAX_GRID_POINTS {
            let days = space.size() as f64 * budget::GUESSED_TRIAL_S / 86_400.0;
            return Err(bad_input!(
                "a grid of {} points would take about {days:.0} days at {} s a trial; use strategy = \"auto\", or list fewer values",
                space.size(),
                budget::GUESSED_TRIAL_S
            ));
        }
        let environment = Environment {
            autotune_version: env!("CARGO_PKG_VERSION").to_owned(),
            machine: machine.clone(),
            device: survey.device.clone(),
            protection: survey.protection.clone(),
            sources: spec.workload.named_sources(),
        };
        Ok(Setup { environment, plan, space, baseline: None, launches: 0 })
    }
}
