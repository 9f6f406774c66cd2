//! What the harness is told for a run of `verify --quality`, and what it reports while the script trains.

use serde::{Deserialize, Serialize};

/// The [`ValidationLoss::source`] of the held-out samples.
pub const HELD_OUT_SOURCE: &str = "held out";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunPlan {
    /// With 0 the script draws its own random numbers. Any other gives it others, from its first step on.
    pub seed: u64,
    /// The script's own validation is watched in any case.
    pub held_out: Option<HeldOut>,
}

/// Training samples that are kept out of training, and are validated on `rounds` times in each epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldOut {
    pub samples: u64,
    pub rounds: u64,
}

/// The progress of the first rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learning {
    /// The samples so far. A loop with no loader counts its backward passes.
    pub samples: u64,
    /// The time since training began, with validation and all else that the script does.
    pub seconds: f64,
    /// The highest rate of the first optimizer, in its latest update.
    pub learning_rate: Option<f64>,
    /// Those since the last message.
    pub losses: Vec<ValidationLoss>,
    pub traits: Traits,
    /// The script has got to its end.
    pub has_ended: bool,
}

/// The mean loss of a sample, over one pass through some data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ValidationLoss {
    /// Names the data and the lines that validate on it. It is the same in every run.
    pub source: String,
    pub trained_samples: u64,
    pub seconds: f64,
    pub loss: f64,
    /// The samples that were validated.
    pub samples: u64,
    /// The shorter side of their pictures.
    pub image_size: Option<i64>,
}

/// What the run has shown of the script so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    /// The mean loss of a sample in the first training step.
    pub first_loss: Option<f64>,
    pub uses_sgd: bool,
    /// One of torch's schedulers is stepped after each update.
    pub schedules_each_update: bool,
    /// Multiplying the rate that the optimizer is built with would multiply all its later rates.
    pub has_proportional_rates: bool,
    /// A pass through another loader has computed no loss, as one for the accuracy alone does.
    pub validates_without_loss: bool,
}
