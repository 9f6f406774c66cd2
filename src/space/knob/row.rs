//! What the table of knobs says about each one.

use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::prior::Prior;
use crate::space::Value;

/// One row of the table.
#[derive(Debug)]
pub struct Knob {
    pub name: &'static str,
    pub kind: Kind,
    pub effect: Effect,
    pub part: StepPart,
    /// Whether the native runner has it.
    pub native: bool,
    pub script: InScript,
    /// The values to search, beside the current one, when the user lists no knobs.
    pub candidates: fn(&Situation) -> Vec<Value>,
    pub prior: Prior,
    pub memory: Memory,
}

impl Knob {
    /// The half of the pipeline whose speed it sets; `None` for both.
    pub fn stage(&self) -> Option<Stage> {
        match self.part {
            StepPart::Loading => Some(Stage::Loader),
            // Pinning is a setting of the loader that speeds up the model's copy.
            StepPart::Copy | StepPart::All => None,
            StepPart::Kernels | StepPart::Passes | StepPart::Optimizer | StepPart::Model => {
                Some(Stage::Model)
            }
        }
    }

    /// Whether the native runner, or else the harness, can set it without a placeholder.
    pub fn is_settable(&self, native: bool) -> bool {
        if native { self.native } else { matches!(self.script, InScript::Injected(_)) }
    }
}

/// What changing a knob does to training, from least to most invasive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    None,
    /// Persistent workers do not see changes that the script makes to its dataset between epochs.
    StaleDataset,
    NotDeterministic,
    Rounding,
    /// Changes the recipe through what the samples hold, but keeps the steps. Only `best` may change it.
    Samples,
    /// Changes the recipe through the number of samples in an update. Only `best` may change it.
    Batch,
    /// Changes the work per sample, so each value is searched by itself: the image size, and the user's own
    /// recipe knobs. No winner changes it, except that `best` may change an image size that a patch can set.
    Work,
}

impl Effect {
    pub fn changes_results(self) -> bool {
        self >= Self::Rounding
    }
}

/// A half of the training pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Loader,
    Model,
}

/// The part of a step whose time a knob changes. The knob's prior is a gain in the speed of that part alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepPart {
    Loading,
    /// Copying the batch to the device.
    Copy,
    /// The arithmetic of the forward and backward passes.
    Kernels,
    /// Those passes, with the time that Python takes to launch their kernels.
    Passes,
    Optimizer,
    /// Everything but loading.
    Model,
    All,
}

/// The values that a knob accepts.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Flag,
    Count {
        min: i64,
        max: i64,
    },
    Choice(&'static [&'static str]),
    /// `false`, `true`, or a mode of the runner in use.
    Mode {
        native: &'static [&'static str],
        script: &'static [&'static str],
    },
}

/// How a knob reaches the user's script.
#[derive(Clone, Copy, Debug)]
pub enum InScript {
    /// The harness sets it.
    Injected(Advice),
    /// The script has to take it from `{name}` in its command, so the edit is to the command.
    Placeholder,
}

/// What the default candidates depend on.
pub struct Situation<'a> {
    /// The value that the knob has now.
    pub current: &'a Value,
    pub cores_per_rank: i64,
    /// The samples of an epoch for each rank, if they are known.
    pub samples_per_rank: Option<u64>,
    pub cuda: bool,
    /// Such a card, as a T4 or a V100, has neither TF32 nor fast bf16.
    pub is_before_ampere: bool,
    pub native: bool,
}

/// What a knob costs once in a job, before it gains anything. Trials measure how much.
#[derive(Clone, Copy, Debug)]
pub struct OneOffCost {
    pub knob: &'static str,
    pub is_paid_by: fn(&Value) -> bool,
    /// A script's job has to be longer than both of these for the knob to be worth a trial.
    pub least_s: f64,
    pub least_epochs: f64,
    /// The first epoch fills memory, which the rest of the job holds and a burst does not show.
    pub fills_memory: bool,
}

/// How a knob changes the memory that training needs. After a trial has run out of memory, the search
/// skips the points that need at least as much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Higher numbers need more.
    Grows,
    /// `true` needs more than `false`.
    MoreWhenOn,
    /// These values need less than the others.
    LessWith(&'static [&'static str]),
    /// No value saves enough to matter.
    Negligible,
    /// Any other value may need less.
    Unknown,
}

impl Memory {
    /// Whether `value` is sure to need at least the memory of `other`, a different value.
    pub fn is_no_lighter(self, value: &Value, other: &Value) -> bool {
        match self {
            Self::Grows => value > other,
            Self::MoreWhenOn => *value == Value::Bool(true),
            Self::LessWith(light) => other.is_among(light) || !value.is_among(light),
            Self::Negligible => true,
            Self::Unknown => false,
        }
    }
}
