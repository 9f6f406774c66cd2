//! What the harness is told for one side of the proof, and what it reports. A side is a run of the script,
//! as it was or as it is handed over. `analysis::proof` compares the two.
//!
//! A *pass* is one run through a loader, such as an epoch or a round of validation. A loop with no loader is
//! one pass, whose turns count as batches.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::space::Config;

/// What a side is to run. The plan holds counts and, but for `hurry_s`, no times, so both sides go through the job alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SidePlan {
    pub training: Span,
    /// The first epoch is timed for at most this many of those laps.
    #[serde(default)]
    pub first_laps: u64,
    /// The span for the loaders that are not trained on at first.
    pub others: Span,
    /// Epochs are timed until they add up to this many steps. The first two always are.
    pub timed_steps: u64,
    /// The batches of a later epoch.
    pub short_epoch: u64,
    /// An epoch that begins before this step keeps its length, with skipped steps in place of real ones.
    pub whole_steps: u64,
    /// No other epoch is cut short before this step.
    #[serde(default)]
    pub uncut_steps: u64,
    /// This many passes over each loader have batches checked.
    pub checked_passes: u64,
    /// After those, this many are checked each time that their number doubles.
    #[serde(default)]
    pub checks_per_doubling: u64,
    /// An epoch that is cut short loads the same samples as the first, so that it finds them in a cache.
    pub repeats_samples: bool,
    /// The side stops once it has spent this long outside of the timed steps, and has done `least_steps`.
    pub hurry_s: f64,
    pub least_steps: u64,
    /// Options that the harness gives the validation loaders.
    pub validation: Config,
}

/// The first batches of a timed pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub warm_up: u64,
    /// The batches in each lap that follows the warm-up.
    pub lap: u64,
    pub laps: u64,
    /// All batches, with those that keep the workers busy to the end of the last lap.
    pub batches: u64,
}

impl Span {
    /// The batches in the first `count` laps.
    pub fn in_laps(&self, count: usize) -> Range<u64> {
        self.warm_up..self.warm_up + self.lap * count as u64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub ending: SideEnd,
    /// The cause of an [`SideEnd::Error`].
    pub error: Option<String>,
    /// Backward passes, real and skipped.
    pub steps: u64,
    /// The script left its last epoch before the end, as one that counts steps does.
    pub broke_off: bool,
    /// Since it began to train, plus what the harness added to the start-up.
    pub elapsed_s: f64,
    /// The time outside of all passes: up to the last step, and after it.
    pub between_s: f64,
    pub after_s: f64,
    pub passes: Vec<Passes>,
    pub batches: Vec<Batch>,
    /// Each fact of the recipe, by a phrase that names it.
    pub recipe: BTreeMap<String, String>,
    /// At each of the first steps, the highest of any optimizer.
    pub learning_rates: Vec<f64>,
    pub first_update: FirstUpdate,
    /// At the edges of the laps.
    pub memory: Vec<MemoryLevel>,
    /// The most that the full queue of any loader's workers holds, validation's included.
    #[serde(default)]
    pub queue_bytes: u64,
    /// Each fix that its guard has turned off, with a clause that says why.
    #[serde(default)]
    pub ended_fixes: BTreeMap<String, String>,
    /// How its process ended after the script's last line. `autotune` fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
}

impl Side {
    /// Whether this side has trained just as `earlier` did, as far as both went.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let ends_alike = earlier.ending != SideEnd::Loop || self.steps == earlier.steps;
        (&self.recipe, &self.learning_rates) == (&earlier.recipe, &earlier.learning_rates)
            && self.first_update == earlier.first_update
            && self.batches.iter().zip(&earlier.batches).all(|(own, other)| own == other)
            && ends_alike
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SideEnd {
    #[default]
    Script,
    /// The side ran as a block, and its training loop has ended.
    Loop,
    /// The side's time was up, or the script was about to publish something.
    Stopped,
    /// After the timed epochs. An earlier error fails the trial.
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub took_s: f64,
    pub succeeded: bool,
}

/// The passes over one loader that train, or those that do not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Passes {
    /// The loader's name, which is the same on both sides. `None` for a loop with no loader.
    pub loader: Option<String>,
    pub trains: bool,
    /// The first few.
    pub timed: Vec<TimedPass>,
    pub count: u64,
    /// The batches that they have in the real job, if that is known, and those that the script was given.
    pub batches: Option<u64>,
    pub given_batches: u64,
    /// The share of the samples for which the cache of `cache=memory` has room.
    pub cached_share: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimedPass {
    pub span: Span,
    /// The steps that came before it.
    pub first_step: u64,
    /// The pass's length in the real job, if that is known.
    pub batches: Option<u64>,
    /// The batches that were loaded and worked on in full, with their samples and their time.
    pub real_batches: u64,
    pub samples: u64,
    pub seconds: f64,
    pub laps_s: Vec<f64>,
}

/// A batch that a loader gave while its random generators had known seeds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub loader: String,
    /// The steps before its pass, plus its place in the pass.
    pub step: u64,
    pub checksum: u32,
    /// The types and dimensions of its tensors.
    pub form: String,
    /// The mean and the deviation of the elements of the batch's largest tensor.
    pub mean: Option<f64>,
    pub deviation: Option<f64>,
    /// The tensors that may be pictures. Each `norm` is of the pixels less their mean.
    #[serde(default)]
    pub pictures: Vec<Sketch>,
    /// Covers all but the values of those tensors.
    #[serde(default)]
    pub checksum_of_rest: u32,
}

/// Each is `None` if it was not seen, or was not finite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FirstUpdate {
    /// The weights, inputs and outputs are those of the model's first call.
    pub weights: Option<Sketch>,
    pub inputs: Option<Sketch>,
    pub outputs: Option<Sketch>,
    pub gradients: Option<Sketch>,
}

/// Sampled elements of some tensors, added up with random signs. Such sums keep the elements' distances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sketch {
    /// The number of all elements.
    pub size: u64,
    pub norm: f64,
    pub sums: Vec<f64>,
}

impl Sketch {
    /// The distance between two sketches, as a share of the larger one.
    pub fn distance(&self, other: &Self) -> f64 {
        let squares: f64 = self.sums.iter().zip(&other.sums).map(|(a, b)| (a - b).powi(2)).sum();
        squares.sqrt() / self.norm.max(other.norm).max(f64::MIN_POSITIVE)
    }
}

/// The memory of the training process alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLevel {
    pub step: u64,
    pub host_bytes: u64,
    /// What tensors hold.
    pub gpu_bytes: u64,
}
