//! The experiments that run one part of a job, and what only they report.

use serde::{Deserialize, Serialize};

use crate::space::Stage;

/// A burst whose rate is not a training rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// Drains the loader.
    Loader,
    /// Trains on a few replayed batches. On a CPU it also reports [`Phases`].
    Model,
    /// The same, but reports them on any device, which slows a GPU's short steps down.
    Phases,
    /// Ends a script's epochs early. The steps are the batches of its validation.
    Validation,
}

impl Probe {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loader => "loader",
            Self::Model => "model",
            Self::Phases => "phases",
            Self::Validation => "validation",
        }
    }

    /// The half of the pipeline whose rate this measures.
    pub fn stage(self) -> Option<Stage> {
        match self {
            Self::Loader => Some(Stage::Loader),
            Self::Model => Some(Stage::Model),
            Self::Phases | Self::Validation => None,
        }
    }

    pub fn replays(self) -> bool {
        matches!(self, Self::Model | Self::Phases)
    }
}

impl From<Stage> for Probe {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Loader => Self::Loader,
            Stage::Model => Self::Model,
        }
    }
}

/// Where the time goes once a step has its batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// From the host to the device.
    pub copy_s: f64,
    /// With the loss.
    pub forward_s: f64,
    pub backward_s: f64,
    /// Waiting for the other ranks, mostly for the gradients that the backward pass did not hide.
    pub sync_s: f64,
    /// With clipping and unscaling.
    pub optimizer_s: f64,
    /// What follows in the loop, such as logging.
    pub other_s: f64,
}

impl Phases {
    pub fn parts(&self) -> [(&'static str, f64); 6] {
        [
            ("copy", self.copy_s),
            ("forward", self.forward_s),
            ("backward", self.backward_s),
            ("gradient sync", self.sync_s),
            ("optimizer", self.optimizer_s),
            ("other", self.other_s),
        ]
    }

    pub fn total_s(&self) -> f64 {
        self.parts().iter().map(|(_, seconds)| seconds).sum()
    }

    pub fn sync_share(&self) -> Option<f64> {
        self.scaled_to(1.0).map(|shares| shares.sync_s)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combined(other, |own, other| own + other)
    }

    /// The same shares of another total.
    pub fn scaled_to(self, total_s: f64) -> Option<Self> {
        let factor = total_s / self.total_s();
        factor.is_finite().then(|| self.combined(self, |own, _| own * factor))
    }

    fn combined(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            copy_s: join(self.copy_s, other.copy_s),
            forward_s: join(self.forward_s, other.forward_s),
            backward_s: join(self.backward_s, other.backward_s),
            sync_s: join(self.sync_s, other.sync_s),
            optimizer_s: join(self.optimizer_s, other.optimizer_s),
            other_s: join(self.other_s, other.other_s),
        }
    }
}

/// When a script validates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cadence {
    /// Two passes were this far apart.
    Every { epochs: u64 },
    /// The only pass that was seen came this late.
    After { epochs: u64 },
    /// By a count of steps, which short epochs do not show.
    WithinEpochs,
    /// The script did not get to the loader, so it was drained with no model.
    Unreached,
}
