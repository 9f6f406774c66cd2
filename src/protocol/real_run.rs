//! The messages between `autotune run` and the harness inside the user's real training.

use serde::{Deserialize, Serialize};

use super::data_check::WorkerChange;
use super::rounding::Layers;
use super::span::Span;
use super::trial::Device;
use crate::space::Config;

/// What the harness is to apply. It is passed in the variable `AUTOTUNE_SETTINGS`.
#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    pub config: Config,
    /// Identifies the training loader, as the sweep's baseline reported it.
    pub loader_key: Option<String>,
    /// The path of the Unix socket to which the harness sends each [`Entry`].
    pub socket: String,
    /// How the workers change, also through a placeholder in the command, which `config` lacks.
    pub workers: WorkerChange,
    /// The sweep has had a data check. Otherwise no generator or open file is taken to be safe in workers.
    pub data_is_checked: bool,
    /// The options of the validation loaders, and the keys of those loaders.
    pub validation_config: Config,
    pub validation_keys: Vec<String>,
    /// The layers that stay in float32 under the precision of `config`.
    pub float32_layers: Layers,
    /// See [`super::trial::ScriptOptions::own_image_size`].
    pub own_image_size: Option<i64>,
}

/// The steps since the previous entry.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The process that trains.
    pub pid: u32,
    pub device: Device,
    /// Each step counts as one sample.
    pub span: Span,
}
