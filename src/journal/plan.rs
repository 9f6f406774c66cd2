//! A sweep as it was resolved against the machine and the workload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::device::DeviceId;
use crate::protocol::trial::Finding;
use crate::search::StrategyName;
use crate::space::{Axis, Config, Point, Space, knob};
use crate::workload::Workload;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub workload: Workload,
    /// The device as the user wrote it.
    pub device: DeviceId,
    /// An inert knob has the baseline's level only.
    pub axes: Vec<Axis>,
    /// Has a level of every axis.
    pub baseline: Config,
    /// What the user's script sets by itself, and therefore need not be injected.
    pub own: Config,
    /// The knobs that cannot act, each with the reason.
    pub inert: BTreeMap<String, String>,
    /// What came up while planning.
    pub findings: Vec<Finding>,
    pub search: Search,
    pub limits: Limits,
    pub job: Option<RunLength>,
    /// Where the results were when this was written, which shows later whether they have moved.
    /// Version 0.1.0 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results_folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub strategy: StrategyName,
    /// Distinct configurations, the baseline included.
    pub trials: Option<usize>,
    pub budget_s: Option<f64>,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub trial_timeout_s: Option<f64>,
    pub gpu_memory: Option<MemoryLimit>,
    pub host_memory: Option<MemoryLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryLimit {
    Bytes(u64),
    /// A share of what the device or host has, from 0 to 1.
    Share(f64),
}

/// The real training run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunLength {
    pub epochs: f64,
}

impl Plan {
    pub fn space(&self) -> Space {
        let level =
            |axis: &Axis| self.baseline.get(&axis.name).and_then(|value| axis.level_of(value)).unwrap_or(0);
        let mut space = Space::new(self.axes.clone(), Point(self.axes.iter().map(level).collect()));
        space.may_resize = self.sets_image_size();
        space
    }

    /// Whether the user has listed image sizes for a script whose command has no placeholder for them.
    pub fn sets_image_size(&self) -> bool {
        self.baseline.contains_key(knob::IMAGE_SIZE) && self.workload.injects(knob::IMAGE_SIZE)
    }

    /// The knobs that neither the script nor a placeholder sets as `config` has them.
    pub fn to_set(&self, config: &Config) -> Config {
        let Some(script) = self.workload.script() else { return Config::new() };
        script.filled(&self.to_apply(config)).1
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.workload, Workload::Replay { .. })
    }

    /// The part of `config` that a runner has to set.
    pub fn to_apply(&self, config: &Config) -> Config {
        let mut applied = config.clone();
        applied.retain(|name, value| !self.inert.contains_key(name) && self.own.get(name) != Some(value));
        applied
    }

    /// The part of `config` that differs from the baseline.
    pub fn changes(&self, config: &Config) -> Config {
        let mut changes = config.clone();
        changes.retain(|name, value| self.baseline.get(name) != Some(value));
        changes
    }
}
