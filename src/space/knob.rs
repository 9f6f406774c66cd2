//! The table of built-in knobs. Validation, the default space, the search and the reports all read it.
//!
//! To add a knob, add one row. It needs a constant for its name only if other code refers to it.

pub mod advice;
mod candidates;
pub mod prior;
mod row;
#[cfg(test)]
mod tests;

use self::advice::Advice;
use self::candidates::listed;
use self::prior::{Gains, Prior, gain};
pub use self::row::{Effect, InScript, Kind, Knob, Memory, OneOffCost, Situation, Stage, StepPart};
use super::{Config, Value};
use crate::policy::ranking::{FEWEST_EPOCHS_FOR_A_CACHE, SHORTEST_COMPILATION_S};

pub const NUM_WORKERS: &str = "num_workers";
pub const PREFETCH_FACTOR: &str = "prefetch_factor";
pub const PERSISTENT_WORKERS: &str = "persistent_workers";
pub const PIN_MEMORY: &str = "pin_memory";
pub const CACHE: &str = "cache";
pub const THREADS: &str = "threads";
pub const CUDNN_BENCHMARK: &str = "cudnn_benchmark";
pub const PRECISION: &str = "precision";
pub const COMPILE: &str = "compile";
pub const CHANNELS_LAST: &str = "channels_last";
pub const FUSED_OPTIMIZER: &str = "fused_optimizer";
pub const BATCHED_FETCH: &str = "batched_fetch";
pub const CLEANUP_EVERY_STEP: &str = "cleanup_every_step";
pub const DETECT_ANOMALY: &str = "detect_anomaly";
pub const MERGE_PARAM_GROUPS: &str = "merge_param_groups";
pub const FAST_IMAGES: &str = "fast_images";
pub const MERGE_MICRO_BATCHES: &str = "merge_micro_batches";
pub const DDP_NO_SYNC: &str = "ddp_no_sync";
pub const GRADIENT_CHECKPOINTING: &str = "gradient_checkpointing";
pub const FREEZE_UNTRAINED: &str = "freeze_untrained";
pub const FUSED_ATTENTION: &str = "fused_attention";
pub const RESIZE_FIRST: &str = "resize_first";
pub const BATCH_SIZE: &str = "batch_size";
pub const GRAD_ACCUMULATION: &str = "grad_accumulation";
pub const IMAGE_SIZE: &str = "image_size";

/// These two have no row, since they are not searched. `verify --quality` adds them to a configuration with another batch
/// size, and the harness sets and writes them as it does a knob.
pub const LEARNING_RATE_FACTOR: &str = "learning_rate_factor";
pub const SCHEDULE_FACTOR: &str = "schedule_factor";

/// The value of `cache` that turns it on.
pub const IN_MEMORY: &str = "memory";

/// The values of `precision` that run under `torch.autocast`.
pub const HALF_PRECISIONS: &[&str] = &["fp16", "bf16"];

/// Says that the harness sets a knob, and reads the advice from the knob's folder there.
macro_rules! injected {
    ($folder:literal) => {
        InScript::Injected(Advice(include_str!(concat!(
            "../harness/autotune_harness/knobs/",
            $folder,
            "/advice.toml"
        ))))
    };
}

pub const TABLE: &[Knob] = &[
    Knob {
        name: NUM_WORKERS,
        kind: Kind::Count { min: 0, max: 1024 },
        effect: Effect::None,
        part: StepPart::Loading,
        native: true,
        script: injected!("num_workers"),
        candidates: candidates::workers,
        prior: Prior::Modelled,
        memory: Memory::Grows,
    },
    Knob {
        name: PREFETCH_FACTOR,
        kind: Kind::Count { min: 1, max: 1024 },
        effect: Effect::None,
        part: StepPart::Loading,
        native: true,
        script: injected!("prefetch_factor"),
        candidates: |_| listed(&["2", "4", "8"]),
        prior: Prior::Rising(Gains::anywhere(0.0, 0.02)),
        memory: Memory::Grows,
    },
    Knob {
        name: PERSISTENT_WORKERS,
        kind: Kind::Flag,
        effect: Effect::StaleDataset,
        part: StepPart::Loading,
        native: false,
        script: injected!("persistent_workers"),
        candidates: candidates::off_and_on,
        prior: Prior::Modelled,
        memory: Memory::MoreWhenOn,
    },
    Knob {
        name: PIN_MEMORY,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Copy,
        native: true,
        script: injected!("pin_memory"),
        candidates: candidates::off_and_on,
        // Four published runs of NVIDIA's bandwidth test, on GeForce cards, copy 1.2x to 2.4x as fast when pinned.
        prior: Prior::WhenOn(Gains { cpu: gain(0.0, 0.02), gpu: gain(0.47, 0.35) }),
        memory: Memory::MoreWhenOn,
    },
    Knob {
        name: CACHE,
        kind: Kind::Choice(&["none", IN_MEMORY]),
        effect: Effect::None,
        part: StepPart::Loading,
        native: true,
        script: injected!("cache"),
        candidates: |situation| listed(if situation.native { &[] } else { &[IN_MEMORY] }),
        prior: Prior::ByValue(|value| (value.as_text() != Some("none")).then_some(Gains::anywhere(1.0, 0.8))),
        memory: Memory::Unknown,
    },
    Knob {
        name: THREADS,
        kind: Kind::Count { min: 1, max: 1024 },
        effect: Effect::None,
        part: StepPart::Passes,
        native: true,
        script: injected!("threads"),
        candidates: candidates::threads,
        prior: Prior::Rising(Gains { cpu: gain(0.0, 0.1), gpu: gain(0.0, 0.04) }),
        memory: Memory::Negligible,
    },
    Knob {
        name: CUDNN_BENCHMARK,
        kind: Kind::Flag,
        effect: Effect::NotDeterministic,
        part: StepPart::Kernels,
        native: true,
        script: injected!("cudnn_benchmark"),
        candidates: candidates::off_and_on,
        // The trackers of EDVR, WaveGlow, SpeechBrain and Barlow-Twins-HSIC report 1.1x to 2.4x. Only gains get
        // reported, so the mean is the least of them, and the deviation is their scatter.
        prior: Prior::WhenOn(Gains { cpu: gain(0.0, 0.02), gpu: gain(0.1, 0.29) }),
        memory: Memory::MoreWhenOn,
    },
    Knob {
        name: PRECISION,
        kind: Kind::Choice(&["fp32", "tf32", "fp16", "bf16"]),
        effect: Effect::Rounding,
        part: StepPart::Kernels,
        native: true,
        script: injected!("precision"),
        candidates: |situation| match (situation.cuda, situation.is_before_ampere) {
            (false, _) => listed(&["fp32", "bf16"]),
            (true, true) => listed(&["fp32", "fp16"]),
            (true, false) => listed(&["fp32", "tf32", "fp16", "bf16"]),
        },
        prior: Prior::ByValue(|value| match value.as_text() {
            Some("fp32") => None,
            // A CPU gains only if it has instructions for the type. On a GPU, the search adds a larger
            // gain that these three share.
            Some("tf32") => Some(Gains { cpu: gain(0.0, 0.02), gpu: gain(0.0, 0.15) }),
            Some("bf16") => Some(Gains { cpu: gain(0.0, 0.4), gpu: gain(0.0, 0.05) }),
            _ => Some(Gains { cpu: gain(-1.0, 0.8), gpu: gain(-0.02, 0.05) }),
        }),
        memory: Memory::LessWith(HALF_PRECISIONS),
    },
    Knob {
        name: COMPILE,
        kind: Kind::Mode {
            native: &["trace", "cuda-graph"],
            script: &["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"],
        },
        effect: Effect::Rounding,
        part: StepPart::Passes,
        native: true,
        script: injected!("compile"),
        candidates: |situation| {
            if situation.cuda && !situation.native {
                listed(&["false", "true", "reduce-overhead"])
            } else {
                candidates::off_and_on(situation)
            }
        },
        // PyTorch 2.0's announcement has 1.21x in fp32 and 1.51x in half precision, over 163 models on an A100.
        prior: Prior::WhenOn(Gains { cpu: gain(0.08, 0.2), gpu: gain(0.3, 0.2) }),
        memory: Memory::Unknown,
    },
    Knob {
        name: CHANNELS_LAST,
        kind: Kind::Flag,
        effect: Effect::Rounding,
        part: StepPart::Kernels,
        native: true,
        script: injected!("channels_last"),
        candidates: candidates::off_and_on,
        // PyTorch's tutorial has 1.08x to 1.35x in half precision on a V100. In fp32 it may gain nothing.
        prior: Prior::WhenOn(Gains { cpu: gain(0.0, 0.15), gpu: gain(0.1, 0.15) }),
        memory: Memory::Negligible,
    },
    Knob {
        name: FUSED_OPTIMIZER,
        kind: Kind::Flag,
        effect: Effect::Rounding,
        part: StepPart::Optimizer,
        native: false,
        script: injected!("fused_optimizer"),
        candidates: candidates::off_and_on,
        // PyTorch's recipe for fusing Adam's kernels has 1.9x for the update.
        prior: Prior::WhenOn(Gains { cpu: gain(0.4, 0.4), gpu: gain(0.64, 0.5) }),
        memory: Memory::Unknown,
    },
    Knob {
        name: BATCHED_FETCH,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Loading,
        native: false,
        script: injected!("batched_fetch"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(1.0, 0.8)),
        memory: Memory::Negligible,
    },
    Knob {
        name: CLEANUP_EVERY_STEP,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Model,
        native: false,
        script: injected!("cleanup_every_step"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(-1.0, 1.0)),
        memory: Memory::Unknown,
    },
    Knob {
        name: DETECT_ANOMALY,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Model,
        native: false,
        script: injected!("detect_anomaly"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(-0.5, 0.4)),
        memory: Memory::Negligible,
    },
    Knob {
        name: MERGE_PARAM_GROUPS,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Model,
        native: false,
        script: injected!("merge_param_groups"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(0.2, 0.2)),
        memory: Memory::Unknown,
    },
    Knob {
        name: FAST_IMAGES,
        kind: Kind::Flag,
        effect: Effect::Rounding,
        part: StepPart::Loading,
        native: false,
        script: injected!("fast_images"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(0.5, 0.4)),
        memory: Memory::Negligible,
    },
    Knob {
        name: MERGE_MICRO_BATCHES,
        kind: Kind::Flag,
        effect: Effect::Rounding,
        part: StepPart::Model,
        native: false,
        script: injected!("merge_micro_batches"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(0.5, 0.4)),
        memory: Memory::MoreWhenOn,
    },
    Knob {
        name: DDP_NO_SYNC,
        kind: Kind::Flag,
        effect: Effect::Rounding,
        part: StepPart::Model,
        native: false,
        script: injected!("ddp_no_sync"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(0.2, 0.2)),
        memory: Memory::Negligible,
    },
    Knob {
        name: GRADIENT_CHECKPOINTING,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Passes,
        native: false,
        script: injected!("gradient_checkpointing"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(-0.3, 0.1)),
        memory: Memory::Unknown,
    },
    Knob {
        name: FREEZE_UNTRAINED,
        kind: Kind::Flag,
        effect: Effect::None,
        part: StepPart::Passes,
        native: false,
        script: injected!("freeze_untrained"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(0.5, 0.4)),
        memory: Memory::Unknown,
    },
    Knob {
        name: FUSED_ATTENTION,
        kind: Kind::Flag,
        effect: Effect::Rounding,
        part: StepPart::Passes,
        native: false,
        script: injected!("fused_attention"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(0.15, 0.2)),
        memory: Memory::Unknown,
    },
    Knob {
        name: RESIZE_FIRST,
        kind: Kind::Flag,
        effect: Effect::Samples,
        part: StepPart::Loading,
        native: false,
        script: injected!("resize_first"),
        candidates: candidates::off_and_on,
        prior: Prior::WhenOn(Gains::anywhere(1.0, 0.8)),
        memory: Memory::Negligible,
    },
    Knob {
        name: BATCH_SIZE,
        kind: Kind::Count { min: 1, max: 1 << 24 },
        effect: Effect::Batch,
        part: StepPart::All,
        native: true,
        script: injected!("batch_size"),
        candidates: candidates::batch_sizes,
        prior: Prior::Rising(Gains::anywhere(0.0, 0.15)),
        memory: Memory::Grows,
    },
    Knob {
        name: GRAD_ACCUMULATION,
        kind: Kind::Count { min: 1, max: 4096 },
        effect: Effect::Batch,
        part: StepPart::Model,
        native: true,
        script: InScript::Placeholder,
        candidates: candidates::none,
        prior: Prior::Rising(Gains::anywhere(0.05, 0.1)),
        memory: Memory::Unknown,
    },
    Knob {
        name: IMAGE_SIZE,
        kind: Kind::Count { min: 1, max: 8192 },
        effect: Effect::Work,
        part: StepPart::All,
        native: true,
        script: injected!("image_size"),
        candidates: candidates::none,
        prior: Prior::Power(gain(-1.7, 0.5), gain(-0.5, 0.5)),
        memory: Memory::Grows,
    },
];

/// The knobs that remove needless work from a script. Its default space has those whose work was detected.
pub const FIXES: [&str; 12] = [
    CACHE,
    BATCHED_FETCH,
    CLEANUP_EVERY_STEP,
    DETECT_ANOMALY,
    MERGE_PARAM_GROUPS,
    FAST_IMAGES,
    MERGE_MICRO_BATCHES,
    DDP_NO_SYNC,
    GRADIENT_CHECKPOINTING,
    FREEZE_UNTRAINED,
    FUSED_ATTENTION,
    RESIZE_FIRST,
];

/// The knobs that mean nothing while `num_workers` is 0.
pub const NEED_WORKERS: [&str; 2] = [PREFETCH_FACTOR, PERSISTENT_WORKERS];

/// The knobs that a process cannot take back. cuDNN keeps the kernel that it first picked for each shape,
/// whether or not it timed them.
pub const FIXED_PER_PROCESS: [&str; 1] = [CUDNN_BENCHMARK];

pub const ONE_OFF_COSTS: [OneOffCost; 2] = [
    OneOffCost {
        knob: COMPILE,
        is_paid_by: |mode| *mode != Value::Bool(false),
        least_s: SHORTEST_COMPILATION_S,
        least_epochs: 0.0,
        fills_memory: false,
    },
    OneOffCost {
        knob: CACHE,
        is_paid_by: |place| place.is_among(&[IN_MEMORY]),
        least_s: 0.0,
        least_epochs: FEWEST_EPOCHS_FOR_A_CACHE,
        fills_memory: true,
    },
];

pub fn one_off_cost(name: &str) -> Option<OneOffCost> {
    ONE_OFF_COSTS.into_iter().find(|cost| cost.knob == name)
}

/// The one-off costs that a job with `config` pays.
pub fn one_off_costs(config: &Config) -> impl Iterator<Item = OneOffCost> {
    ONE_OFF_COSTS.into_iter().filter(|cost| config.get(cost.knob).is_some_and(cost.is_paid_by))
}

pub fn fills_memory(config: &Config) -> bool {
    one_off_costs(config).any(|cost| cost.fills_memory)
}

pub fn compiles(config: &Config) -> bool {
    one_off_costs(config).any(|cost| cost.knob == COMPILE)
}

pub fn find(name: &str) -> Option<&'static Knob> {
    TABLE.iter().find(|knob| knob.name == name)
}

pub fn caches_samples(config: &Config) -> bool {
    config.get(CACHE).and_then(Value::as_text) == Some(IN_MEMORY)
}

/// A name as people also write it (`Batch Size`, `pin-memory`), in its one spelling.
pub fn normal_name(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' '], "_")
}
