//! What a worker finds out about the job once a trial's timing is over, for the findings to judge.

use serde::{Deserialize, Serialize};

use crate::space::{Value, knob};

/// Raw facts, which `analysis::findings` interprets. What a worker could not find out keeps its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspection {
    /// What the inspection added to the trial. `autotune` fills this in.
    pub took_s: f64,
    pub loading: Option<Loading>,
    /// `file:line` of the script's top-level statement that trains, if no `__main__` guard covers it.
    pub unguarded_at: Option<String>,
    /// Why the loader could not be handed to a spawned worker.
    pub unpicklable: Option<String>,
    pub shapes: Option<Shapes>,
    /// The lines of the user's own that read from the device in every watched step.
    pub reads: Vec<Read>,
    /// The size of the gradients that were present and all zero when a backward pass began.
    pub zeroed_gradient_bytes: u64,
    /// The samples of an epoch, if the loader keeps a short last batch (`drop_last=False`).
    pub batched_samples: Option<u64>,
    /// The steps of the whole job, as its loops or its framework give them. It may stop early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_steps: Option<u64>,
    pub batch_norm: bool,
    pub convolutions: bool,
    /// The script has switched on PyTorch's or cuDNN's deterministic algorithms.
    pub wants_determinism: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_pages: Option<CopiedPages>,
    pub waste: Vec<Waste>,
    /// Where the script builds and runs its training. Only the harness's `patch` package reads it.
    pub layout: Option<serde_json::Value>,
}

/// The Python objects of a data set, which a forked worker copies page by page as it reads them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopiedPages {
    /// The name of the largest container, which holds `items` objects.
    pub name: String,
    pub items: u64,
    /// The size of all such objects.
    pub bytes: u64,
    /// What a new worker copies for each sample.
    pub sample_bytes: f64,
}

/// Work that training could do without. `analysis::waste` decides whether it matters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waste {
    pub kind: WasteKind,
    /// `file:line`.
    pub site: Option<String>,
    /// What it takes in each step, if the detector can tell. For loading, that is on one worker.
    pub step_s: Option<f64>,
    /// The share of the model's time that the work takes, where `step_s` is unknown.
    pub model_share: Option<f64>,
    /// What was seen, in words that suit its kind's finding.
    pub detail: String,
    /// Why its fix cannot be applied.
    pub obstacle: Option<String>,
    /// What a cache needs, and what it may take.
    pub memory_bytes: u64,
    pub limit_bytes: u64,
}

impl Waste {
    /// The share of the samples for which a cache has room.
    pub fn kept_share(&self) -> f64 {
        if self.memory_bytes > self.limit_bytes {
            self.limit_bytes as f64 / self.memory_bytes as f64
        } else {
            1.0
        }
    }
}

/// A kind of needless work. A kind that has a fix is named after that knob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WasteKind {
    Cache,
    BatchedFetch,
    CleanupEveryStep,
    DetectAnomaly,
    MergeParamGroups,
    FastImages,
    MergeMicroBatches,
    DdpNoSync,
    GradientCheckpointing,
    FreezeUntrained,
    FusedAttention,
    ResizeFirst,
    Padding,
    FreshIterator,
    LaunchBlocking,
}

impl WasteKind {
    /// Whether the loader's workers do this work, if there are any.
    pub fn is_in_loader(self) -> bool {
        matches!(self, Self::Cache | Self::BatchedFetch | Self::FastImages | Self::ResizeFirst)
    }

    /// The knob and its value that remove this work.
    pub fn fix(self) -> Option<(&'static str, Value)> {
        Some(match self {
            Self::Cache => (knob::CACHE, knob::IN_MEMORY.into()),
            Self::BatchedFetch => (knob::BATCHED_FETCH, true.into()),
            Self::CleanupEveryStep => (knob::CLEANUP_EVERY_STEP, false.into()),
            Self::DetectAnomaly => (knob::DETECT_ANOMALY, false.into()),
            Self::MergeParamGroups => (knob::MERGE_PARAM_GROUPS, true.into()),
            Self::FastImages => (knob::FAST_IMAGES, true.into()),
            Self::MergeMicroBatches => (knob::MERGE_MICRO_BATCHES, true.into()),
            Self::DdpNoSync => (knob::DDP_NO_SYNC, true.into()),
            Self::GradientCheckpointing => (knob::GRADIENT_CHECKPOINTING, false.into()),
            Self::FreezeUntrained => (knob::FREEZE_UNTRAINED, true.into()),
            Self::FusedAttention => (knob::FUSED_ATTENTION, true.into()),
            Self::ResizeFirst => (knob::RESIZE_FIRST, true.into()),
            Self::Padding | Self::FreshIterator | Self::LaunchBlocking => return None,
        })
    }
}

/// A few samples, loaded on one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loading {
    pub samples: u64,
    /// The time for one sample whose files are in the page cache.
    pub sample_s: f64,
    /// The time for a sample's first reading, if that came from storage.
    pub cold_sample_s: Option<f64>,
    /// The share of `sample_s` that was computing and not waiting.
    pub computing_share: f64,
    /// An estimate of the size of the data set's files.
    pub data_bytes: Option<u64>,
    pub slowest: Option<Part>,
}

/// One part of loading a sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    pub name: String,
    /// This part's share of the time for a sample.
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    Decode,
    Transform,
    Collate,
    /// Any other line of the user's data set.
    Line,
}

/// The shapes of the model's inputs in its first calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shapes {
    pub calls: u64,
    pub distinct: u64,
    /// Two of them, such as `16x61`.
    pub examples: Vec<String>,
}

/// A call that makes the host wait for the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    /// Such as `.item()`.
    pub call: String,
    /// `file:line`.
    pub site: String,
}
