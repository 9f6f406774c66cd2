//! Gets a workload's runner ready, and finds out what the sweep can do with it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{budget, plan};
use crate::error::bad_input;
use crate::journal::{Environment, Plan};
use crate::machine::Machine;
use crate::protocol::trial::ScriptOptions;
use crate::runner::replay::Table;
use crate::runner::{self, Request, Survey, Timeouts};
use crate::search::StrategyName;
use crate::slots::slurm::Srun;
use crate::slots::{LocalPool, News, Pool, RemotePool, SimulatedPool};
use crate::space::{Config, Space, Value};
use crate::spec::Spec;
use crate::trial::Outcome;
use crate::trial::curve::RunLimits;
use crate::trial::meter::Effort;
use crate::workload::Workload;

/// A grid of more points would take days.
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
}

/// A burst of the whole job, with no checks, no rival and no deadline.
pub fn plain_request(config: Config, seed: u64, timeouts: Timeouts, log: PathBuf) -> Request {
    Request {
        config,
        probe: None,
        seed,
        shuffle_seed: seed,
        inspect: false,
        script: ScriptOptions::default(),
        effort: Effort::SEARCH,
        rival: None,
        periodic: Vec::new(),
        timeouts,
        deadline: None,
        reserve: Duration::ZERO,
        sustain: None,
        run_limits: RunLimits::default(),
        cold: false,
        times_exit: false,
        patched: None,
        arguments: Vec::new(),
        log,
    }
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

    /// Finds out what the workload does by itself. Only the `first` survey inspects it and is limited by the
    /// budget, since that of a resumed sweep just checks that resuming is valid.
    pub(super) fn survey(&mut self, spec: &Spec, log: &Path, first: bool, news: News) -> Result<Survey> {
        // Only a script's survey is a trial.
        let limit_s = spec.limits.trial_timeout_s.filter(|_| spec.workload.is_script());
        let (config, timeouts) = (plan::given_baseline(spec), budget::default_timeouts(limit_s));
        let mut request = plain_request(config, spec.search.seed, timeouts, log.to_owned());
        (request.inspect, request.script.check_data) = (first, first);
        let sizes = spec.injected_image_size().into_iter().flat_map(|it| &it.values);
        request.script.image_sizes = sizes.filter_map(Value::as_int).collect();
        let budget_s = spec.search.budget_s.filter(|_| first);
        request.deadline = budget_s.map(|budget_s| Instant::now() + Duration::from_secs_f64(budget_s));
        self.pool.survey(&request, news)
    }

    /// `inspected` is the trial in which a script's detectors ran.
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
        Ok(Setup { environment, plan, space })
    }
}
