//! What the harness's `patch` package is asked for a winner, and the command and edits that it gives.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::data_check::WorkerChange;
use super::rounding::Layers;
use crate::space::Config;

#[derive(Clone, Debug, Serialize)]
pub struct PatchRequest {
    pub folder: PathBuf,
    /// The user's command, with its placeholders.
    pub command: Vec<String>,
    /// The command as it was started by the trial that noted `layout`.
    pub started_as: Vec<String>,
    /// The project's files that the script has read.
    pub sources: Vec<String>,
    /// `cpu` or `cuda`.
    pub device: String,
    /// The knobs to set, and the values that they have in the script.
    pub settings: Config,
    pub own: Config,
    /// The layers that stay in float32 under the precision of `settings`.
    pub float32_layers: Layers,
    /// How the workers change, also through a placeholder in the command, which `settings` lacks.
    pub workers: WorkerChange,
    /// The knobs on which the script's own option has turned out to have no effect.
    pub in_source: Vec<String>,
    /// The options for the validation loaders, and the call stacks that built those.
    pub validation: Config,
    pub validation_stacks: Vec<serde_json::Value>,
    /// Other workers may change the data of a validation loader.
    pub validation_must_stay: bool,
    /// See [`super::inspection::Inspection::layout`].
    pub layout: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// The new command, with the placeholders that it had.
    pub command: Vec<String>,
    pub files: Vec<EditedFile>,
    /// By knob, why it cannot be written safely.
    pub left_out: BTreeMap<String, String>,
    /// The knobs that are set by an option or by a key in a configuration file.
    pub by_setting: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EditedFile {
    /// The file's path from the command's folder.
    pub path: String,
    /// `None` for a file that the patch adds.
    pub before: Option<Bytes>,
    pub after: Bytes,
    /// The number and the new text of each cell that changes, if the file is a notebook.
    pub cells: Vec<(u64, String)>,
    /// The names that the other edits use, if the file is `autotune_fixes.py`.
    #[serde(default)]
    pub provides: Vec<String>,
}

/// A file's content in any encoding. In JSON each byte is the character with that number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Bytes(pub Vec<u8>);

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self(text.chars().map(|letter| letter as u8).collect())
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        bytes.0.into_iter().map(char::from).collect()
    }
}
