//! What the user asked for, from a sweep file or the command line, checked before any trial.

mod document;
mod file;
pub mod flags;
mod knobs;
pub mod placement;
pub mod quantity;

use std::path::PathBuf;

pub use file::read;

use crate::device::DeviceId;
use crate::journal::{Limits, Plan, RunLength, Search};
use crate::search::StrategyName;
use crate::secrets::Secrets;
use crate::slots::slurm;
use crate::space::{Config, Effect, Stage, Value, knob};
use crate::workload::Workload;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub workload: Workload,
    /// The first of `devices`, if there are any.
    pub device: DeviceId,
    /// One for each slot, where the user has listed them.
    pub devices: Vec<DeviceId>,
    pub slurm: slurm::SlurmSettings,
    /// The table above has no effect without this.
    pub on_slurm: bool,
    /// The knobs in the user's order. See [`Self::uses_default_space`].
    pub knobs: Vec<KnobSpec>,
    /// The values that the user has set. Each name is among `knobs` unless the space is the default one.
    pub baseline: Config,
    pub search: Search,
    pub limits: Limits,
    pub job: Option<RunLength>,
    /// The results folder unless `--out` names another.
    pub default_out: PathBuf,
}

impl Spec {
    /// Asks for nothing but the workload. `name` is that of its folder in `results`.
    fn new(workload: Workload, name: &str) -> Self {
        Self {
            workload,
            device: DeviceId::Auto,
            devices: Vec::new(),
            slurm: slurm::SlurmSettings::default(),
            on_slurm: false,
            knobs: Vec::new(),
            baseline: Config::new(),
            search: Search::default(),
            limits: Limits::default(),
            job: None,
            default_out: PathBuf::from("results").join(name),
        }
    }

    /// Runs more trials of a finished sweep, in this process unless flags say otherwise.
    pub fn of_finished(plan: &Plan) -> Self {
        Self { device: plan.device.clone(), ..Self::new(plan.workload.clone(), "") }
    }

    /// The image sizes that are listed for a script whose command has no placeholder for them.
    pub fn injected_image_size(&self) -> Option<&KnobSpec> {
        self.knobs.iter().find(|it| it.name == knob::IMAGE_SIZE && self.workload.injects(&it.name))
    }

    /// Image sizes that are listed alone join the default space, since each size has its own best settings.
    pub fn uses_default_space(&self) -> bool {
        let joins = self.injected_image_size().is_some() && self.search.strategy == StrategyName::Auto;
        self.knobs.len() == usize::from(joins)
    }

    pub fn secrets(&self) -> Secrets {
        let listed = self.knobs.iter().flat_map(|knob| knob.values.iter().map(|value| (&knob.name, value)));
        Secrets::of(&self.workload, listed.chain(&self.baseline))
    }
}

/// One knob with the values to try, in the user's order.
#[derive(Clone, Debug, PartialEq)]
pub struct KnobSpec {
    pub name: String,
    /// Never empty.
    pub values: Vec<Value>,
    /// The user has listed the values one by one, so each gets a trial.
    pub named: bool,
    pub effect: Effect,
    pub stage: Option<Stage>,
}

impl KnobSpec {
    /// Takes the effect and the stage from the table of knobs. A knob of the user's own may change anything.
    pub fn new(name: &str, values: Vec<Value>, named: bool) -> Self {
        let row = knob::find(name);
        let (effect, stage) = row.map_or((Effect::Work, None), |row| (row.effect, row.stage()));
        Self { name: name.to_owned(), values, named, effect, stage }
    }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
