//! Runs trials: on the native worker, on the user's script, or from a recorded table.

mod afterwards;
mod attempt;
mod burst;
mod gpu_log;
pub mod interrupt;
pub mod log;
mod masking;
pub mod native;
mod process;
mod rank_totals;
mod ranks;
pub mod readback;
mod recorder;
mod recovery;
pub mod replay;
mod resource_guard;
pub mod script;
mod stop_progress;
mod stopping;
mod sustain;
mod temporary_disk;

#[cfg(test)]
mod tests;
mod usage;
mod watchdog;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::device::DeviceId;
use crate::machine::Machine;
use crate::protocol::patch::Patch;
use crate::protocol::trial::{Device, Finding, Probe, ScriptOptions, Start};
use crate::space::Config;
use crate::trial::Outcome;
use crate::trial::curve::RunLimits;
use crate::trial::meter::{Effort, Rival};
use crate::trial::periodic::PeriodicWork;
use crate::workload::Workload;

/// When to give up on a trial.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    pub total: Duration,
    /// The longest time without a message from the worker.
    pub silence: Duration,
    /// A trial that compiles is given up after this time, which the job could not gain back.
    pub compiling: Option<Duration>,
}

/// One trial to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The knobs to apply, placeholders included.
    pub config: Config,
    pub probe: Option<Probe>,
    pub seed: u64,
    pub shuffle_seed: u64,
    /// Afterwards, take up to about a second to gather the evidence for findings.
    pub inspect: bool,
    /// The script runner fills in the batch size and the shortcuts.
    pub script: ScriptOptions,
    pub effort: Effort,
    pub rival: Option<Rival>,
    /// The loop's periodic work, as far as it is known.
    pub periodic: Vec<PeriodicWork>,
    pub timeouts: Timeouts,
    /// The end of the budget, at which the trial is dropped with [`crate::error::OutOfTime`].
    #[serde(skip)]
    pub deadline: Option<Instant>,
    /// What the budget has left after that, some of which a block may take to stop.
    pub reserve: Duration,
    /// Train for this long and keep a timeline, whatever `effort` says.
    pub sustain: Option<Duration>,
    /// When to end a run of `verify --quality`.
    pub run_limits: RunLimits,
    /// Run the trial as a cold start, and not as a block.
    pub cold: bool,
    /// Wait for a script that has reached its end to exit, and time that. A large process takes a second or more.
    pub times_exit: bool,
    /// Launch this command on a patched copy of the project, in place of the user's own.
    pub patched: Option<Patch>,
    /// Words to add to a script's command.
    pub arguments: Vec<String>,
    /// Where the trial's own output goes.
    pub log: PathBuf,
}

impl Request {
    fn start(&self) -> Start {
        let Self { probe, seed, shuffle_seed, inspect, .. } = *self;
        let (config, script) = (self.config.clone(), self.script.clone());
        Start { config, probe, seed, shuffle_seed, inspect, native: None, script }
    }
}

/// What a runner finds out about the workload and its device before the search.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub device: Device,
    /// The value that each knob has when nothing sets it.
    pub current: Config,
    /// The knobs that cannot act here, each with the reason.
    pub inert: BTreeMap<String, String>,
    /// What keeps the user's files safe during trials.
    pub protection: Option<String>,
    pub findings: Vec<Finding>,
    /// The baseline's result, where surveying meant running it.
    pub baseline: Option<Outcome>,
    /// What the trials get, where that is not what this process has.
    pub machine: Option<Machine>,
}

/// A way to measure configurations.
pub trait Runner {
    /// Checks that the workload can run at all. `baseline` sets only what the user has set.
    fn survey(&mut self, baseline: &Request) -> Result<Survey>;

    /// A trial that fails is an `Ok` outcome. An error means that the sweep cannot go on.
    fn run(&mut self, request: &Request) -> Result<Outcome>;

    /// Ends the processes that hold memory on the device between trials.
    fn free_device(&mut self) {}
}

/// The runner for `workload`, with its trials on `device`.
pub fn open(workload: &Workload, device: &DeviceId) -> Result<Box<dyn Runner>> {
    Ok(match workload {
        Workload::Native { model, data } => Box::new(native::NativeRunner::new(model, data.clone(), device)?),
        Workload::Script(script) => {
            let runner = Box::new(script::ScriptRunner::new(script, device)?);
            Box::new(masking::MaskingRunner { runner, workload: workload.clone() })
        }
        Workload::Replay { table } => Box::new(replay::Table::read(table)?),
    })
}
