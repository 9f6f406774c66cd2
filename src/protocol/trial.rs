//! The JSON-lines protocol between `autotune` and its workers.
//!
//! A worker connects to the Unix socket named by [`SOCKET_VARIABLE`], says [`Event::Hello`] and
//! reads one [`Command`]. It then trains and streams raw timings until it is killed. It makes no
//! decision about warm-up or stopping. When the socket closes, it ends at once with everything
//! that it started.
//!
//! A script's process can also run one trial after another; see [`Extent`].

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::data_check::{Cache, DataCheck};
use super::inspection::Inspection;
pub use super::probe::{Cadence, Cut, Phases, Probe, Schedule, Shortcut};
use super::profile::Profile;
use super::proof::{self, Side};
use super::quality::{Learning, RunPlan};
use super::rounding::{Layers, Rounding};
use crate::device::DeviceId;
use crate::space::Config;

pub const VERSION: u32 = 1;
pub const SOCKET_VARIABLE: &str = "AUTOTUNE_SOCKET";
/// For this many steps, trials with one seed and batch size see the same samples.
pub const COMPARED_STEPS: usize = 16;

/// A knob whose name starts with this is for the validation loader, in a validation probe.
pub const VALIDATION_PREFIX: &str = "validation.";

/// A message from `autotune` to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    /// Native worker only: pick the device, make the data ready, answer [`Event::Prepared`], exit.
    Prepare(NativeJob),
    Start(Box<Start>),
    /// Wait for the device once, after the first step not yet finished whose index (from 0) is
    /// `step + k * stride` for a whole `k >= 0`, and mark that step `synced`.
    Sync {
        step: u64,
        stride: u64,
    },
    /// The timing is over: answer [`Event::Inspection`]. With `reads`, first watch a few more steps
    /// for reads from the device. Needless loading is looked for only if the loop `waits_for_data`.
    Inspect {
        reads: bool,
        waits_for_data: bool,
    },
    /// The timing is over: from this step on, hurry the script on and finish the data check.
    CheckData {
        from_step: u64,
    },
    /// The block is over: answer [`Event::Stopping`], and train no further than that says.
    Stop,
    /// Leave the loop after this pass, which is the same for all ranks. Undo the block, and answer
    /// [`Event::Stopped`].
    StopAt {
        backward_pass: u64,
    },
}

/// One burst.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The knobs to apply. One that is absent keeps its default, or what the script chose.
    pub config: Config,
    pub probe: Option<Probe>,
    /// Sets the weights and the first batches, and is the same for every trial of a sweep.
    pub seed: u64,
    /// Differs by trial: orders shuffled samples after [`COMPARED_STEPS`], so that a trial does
    /// not profit from the files that the one before it left in the page cache.
    pub shuffle_seed: u64,
    /// [`Command::Inspect`] will follow. A script that ends sooner answers it unasked.
    #[serde(default)]
    pub inspect: bool,
    pub native: Option<NativeJob>,
    #[serde(flatten)]
    pub script: ScriptOptions,
}

/// What only the harness is told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScriptOptions {
    /// Send [`Event::DataCheck`]: of the training loader, or in a validation probe of its loaders.
    pub check_data: bool,
    /// The data set fills this cache, so repeat a few batches wherever a job would find it filled.
    pub cache: Option<Cache>,
    /// The share of the batches to repeat, for a cache that holds only a part of the data.
    pub cache_hits: Option<f64>,
    /// The value of the command's `{batch_size}`.
    pub batch_size: Option<i64>,
    pub shortcuts: Vec<Shortcut>,
    /// Identifies the training loader, once a trial has found it.
    pub loader_key: Option<String>,
    pub extent: Extent,
    /// An earlier validation probe has seen the schedule, so this one ends once it has timed enough.
    pub schedule_is_known: bool,
    /// Run one side of the proof, and answer [`Event::Side`].
    pub proof: Option<Box<proof::SidePlan>>,
    /// Let the script train for real, and send [`Event::Learning`].
    pub quality: Option<RunPlan>,
    /// Send an [`Event::Rounding`] for each of these values, which a placeholder may set too.
    pub check_rounding: Config,
    /// The layers that stay in float32 under the trial's precision.
    pub float32_layers: Layers,
    /// Check that the script can get these image sizes, and answer in [`Ready`].
    pub image_sizes: Vec<i64>,
    /// The size from which the transforms are scaled to the trial's `image_size`. With `None` they stay as they are.
    pub own_image_size: Option<i64>,
}

/// How much of a script a trial runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Extent {
    /// Until it ends or is killed.
    #[default]
    Script,
    /// Up to its first update, where it answers [`Event::LoopFound`], or fails as unsupported. After a
    /// [`Command::Stop`] it takes blocks.
    FirstUpdate,
    /// The training loop from its first turn on, until [`Command::Stop`].
    Block,
}

/// What the native worker trains.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeJob {
    /// One of [`MODELS`].
    pub model: String,
    /// An image folder; `None` for the generated set.
    pub data: Option<PathBuf>,

    pub device: DeviceId,
    /// Where [`Command::Prepare`] writes the list of samples that each trial then reads.
    pub index: PathBuf,
}

pub const MODELS: [&str; 5] = ["resnet18", "resnet50", "resnet9", "vit-small", "tiny-cnn"];

/// A message from a worker to `autotune`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Hello {
        protocol: u32,
        pid: u32,
    },
    Prepared {
        device: Device,
        samples: u64,
        classes: u64,
        /// The knobs that cannot act on this device, each with the reason.
        inert: BTreeMap<String, String>,
        /// The value that each native knob takes when it is absent.
        defaults: Config,
    },
    /// Sent after the first whole step and before any `Steps`. Sent again if something in it changes.
    Ready(Box<Ready>),
    /// Finished steps in order, held back for no more than about 100 ms.
    Steps {
        steps: Vec<Step>,
    },
    /// The next losses in order, one per step, until [`COMPARED_STEPS`] have been sent. Reading
    /// them adds no wait for a GPU.
    Losses {
        values: Vec<f64>,
    },
    /// The most that the allocator has reserved. Sent just before each `synced` step on a GPU.
    GpuMemory {
        peak_bytes: u64,
        /// The most of that which tensors have held. The rest is the allocator's cache.
        #[serde(default)]
        allocated_bytes: Option<u64>,
    },
    /// The time by phase since the last such message.
    Phases(Phases),
    Profile(Box<Profile>),
    /// A validation probe has no more passes to send. With no steps, it saw no validation.
    Finished {
        schedule: Schedule,
        /// By whole epoch, what each training step took without its model and its validation. A step in
        /// which the model ran has no time.
        #[serde(default)]
        hurried_steps_s: Vec<Vec<Option<f64>>>,
    },
    /// A side of the proof has timed a pass, and its workers are still running.
    SpanTimed,
    Side(Box<Side>),
    Learning(Learning),
    /// Sent before the first use of each kind.
    TookShortcut {
        kind: Shortcut,
    },
    /// The data check so far, which is sent again as it grows.
    DataCheck(Box<DataCheck>),
    Rounding(Rounding),
    /// `saved_bytes` of host memory hold the state from which each block starts.
    LoopFound {
        saved_bytes: u64,
    },
    /// A block has run the whole loop.
    LoopEnded,
    /// Counts from 1 in each block.
    Stopping {
        backward_pass: u64,
    },
    /// The next [`Command::Start`] may come.
    Stopped,
    /// Something that the user should know. The trial goes on.
    Finding(Finding),
    Inspection(Box<Inspection>),
    /// The trial cannot go on. `message` is one line.
    Failed {
        kind: Failure,
        message: String,
    },
}

/// Why a worker gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Oom,
    Diverged,
    Unsupported,
    Crashed,
}

/// Where training runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    /// The card's name.
    pub name: Option<String>,
    /// The card's UUID in hexadecimal, by which the driver knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    pub memory_bytes: Option<u64>,
    /// Why this is the CPU, when nobody asked for the CPU.
    pub cpu_reason: Option<String>,
    /// The reason as a code. The native worker sends none, and older journals hold none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_reason_code: Option<CpuReason>,
    pub torch_version: Option<String>,
    /// The major number of a card's compute capability. Only the harness sends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capability: Option<u32>,
}

impl Device {
    /// Such a card has neither tf32 nor bf16.
    pub fn is_before_ampere(&self) -> bool {
        const AMPERE: u32 = 8;
        self.capability.is_some_and(|major| major < AMPERE)
    }
}

/// Why a script trains on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CpuReason {
    /// CUDA works, but the script does not move its model there.
    ModelOnCpu,
    NoCudaDevice,
    /// This PyTorch was built without CUDA.
    NoCudaBuild,
}

/// What took effect, read back from the live objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ready {
    pub device: Device,
    /// Every knob that the worker can read, asked for or not. A trial whose request differs from
    /// this is `unsupported`. For `compile = true` it holds the mode that was picked.
    pub effective: Config,
    /// The knobs that cannot act on this device or script at all, each with the reason.
    pub inert: BTreeMap<String, String>,
    /// `None` for a loop with no loader, or with one whose samples cannot be counted.
    pub loader: Option<Loader>,
    /// Time spent tracing, capturing or compiling so far.
    pub compile_s: Option<f64>,
    /// Where the script builds its `loader`, `model` and `optimizer`, each as `file:line`.
    pub sites: BTreeMap<String, String>,
    /// Names the script's training loader, so that a later process knows it before any step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loader_key: Option<String>,
    /// How often the script validates. Only a validation probe sends this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cadence: Option<Cadence>,
    /// The processes that train in step with this one. A worker counts only its own samples.
    pub other_ranks: u64,
    /// A step's time is read from the GPU's own clock, so [`Command::Sync`] is never needed.
    pub timed_by_device: bool,
    /// Whether cuDNN computes fp32 convolutions and RNNs in TF32, if the model has any on CUDA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cudnn_tf32: Option<bool>,
    /// The samples of a loop with no loader are counted, as its model's inputs show the batch size
    /// that it was told. Otherwise each of its steps reports one sample.
    pub counts_samples: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collecting: Option<Collecting>,
    /// The layers of all models that are kept in float32 under autocast.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub float32_layers: Vec<String>,
    /// Where scaling the transforms cannot give the [`ScriptOptions::image_sizes`], the options that may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub size_options: Vec<SizeOption>,
    /// The rate that the first optimizer was built with, times any factor on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learning_rate: Option<f64>,
}

/// An option of the script's command that gives a length in pixels, such as `--img-size` or Hydra's `data.crop`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeOption {
    pub name: String,
    pub length: i64,
}

impl SizeOption {
    /// The words that change the image size from `own` to `wanted`. They override earlier words for the same options.
    pub fn arguments(options: &[Self], own: i64, wanted: i64) -> Vec<String> {
        options.iter().map(|it| format!("{}={}", it.name, (it.length * wanted + own / 2) / own)).collect()
    }
}

/// A loop that collects data with its model, and then trains on it for many steps. The step that holds
/// the collecting waits for it, and is an `epoch_start`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collecting {
    /// `file:line` of the call to the model.
    pub site: Option<String>,
    /// How long it collected before its first step.
    pub first_s: f64,
}

/// The shape of the training loader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loader {
    /// Steps after which the pattern of waits and optimizer updates repeats: the least common
    /// multiple of the batches that arrive together and the accumulation steps.
    pub wave: u64,
    /// The steps from one update to the next, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accumulation: Option<u64>,
    /// Batches that can be loaded ahead.
    pub queue: u64,
    pub batches_per_epoch: Option<u64>,
    pub samples_per_epoch: Option<u64>,
    /// The size of one batch's tensors.
    pub batch_bytes: Option<u64>,
    /// The dataset is an `IterableDataset`.
    pub streams: bool,
    /// Where batches differ in [`Step::size`], the mean size of a sample over an epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_size: Option<f64>,
}

/// One batch, from asking the loader for it to asking for the next.
///
/// The durations of consecutive steps add up to the wall time of training: an epoch's first step
/// includes starting the loader, and its last step includes shutting it down. With
/// [`Ready::timed_by_device`], a wait counts only for as long as the GPU had nothing to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub duration_s: f64,
    /// The part of `duration_s` spent waiting for the batch.
    pub wait_s: f64,
    /// Time just before or inside this step that is not training and not in `duration_s`:
    /// validation, and whatever else happens between epochs.
    pub paused_s: f64,
    pub samples: u64,
    /// Batches loaded and waiting once this one was taken, where that can be read.
    pub queued: Option<u32>,
    pub epoch_start: bool,
    /// The step ends when the device has finished its work. Always true on a CPU.
    pub synced: bool,
    /// Something was compiled or a cache was being filled, which a long run does only once.
    pub one_off: bool,
    /// The host queues work ahead of a GPU. This is how much of that lead it lost by waiting for the
    /// batch; negative if the lead grew. It is not stored.
    pub lead_lost_s: f64,
    /// With [`Loader::sample_size`], the elements in the batches that this step trained on. It is not stored.
    pub size: u64,
}

impl Step {
    /// The time in which it was not waiting for its batch.
    pub fn busy_s(&self) -> f64 {
        self.duration_s - self.wait_s
    }

    /// No time is negative or longer than a year, so that every sum of them can be stored.
    pub fn is_possible(&self) -> bool {
        [self.duration_s, self.wait_s, self.paused_s].iter().all(|seconds| (0.0..=3.2e7).contains(seconds))
    }
}

/// The code of the finding that lists what trials have kept from servers. Each outcome has the whole list so far.
pub const NOT_SENT: &str = "not-sent";

/// A remark about the job, with the evidence and the fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub message: String,
}
