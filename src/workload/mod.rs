//! What is being tuned: a built-in model, the user's command, or a recorded table.

pub mod notebook;
mod python_code;
pub mod sources;
pub mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// This many launches of a script are kept: enough for a baseline and two rivals whose placeholders differ.
pub const MOST_LAUNCHES: usize = 3;

/// What is being tuned. Paths are absolute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Workload {
    Native { model: String, data: Option<PathBuf> },
    Script(Script),
    Replay { table: PathBuf },
}

impl Workload {
    pub fn script(&self) -> Option<&Script> {
        if let Self::Script(script) = self { Some(script) } else { None }
    }

    pub fn is_script(&self) -> bool {
        self.script().is_some()
    }

    /// Whether this is a script, and no placeholder passes `knob` to it.
    pub fn injects(&self, knob: &str) -> bool {
        self.script().is_some_and(|script| !script.placeholders().contains(knob))
    }

    /// The `{name}` placeholders of a script.
    pub fn placeholders(&self) -> BTreeSet<String> {
        self.script().map(Script::placeholders).unwrap_or_default()
    }

    /// Where the workload's files are: the command's folder, the images or the table.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Native { data, .. } => data.as_deref(),
            Self::Script(Script { folder: path, .. }) | Self::Replay { table: path } => Some(path),
        }
    }

    pub fn set_path(&mut self, new: &Path) {
        match self {
            Self::Native { data, .. } => *data = Some(new.to_owned()),
            Self::Script(Script { folder: path, .. }) | Self::Replay { table: path } => new.clone_into(path),
        }
    }
}

/// The user's command. Its arguments and the values of `env` may hold placeholders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where the command runs.
    pub folder: PathBuf,
    /// Trials may send what the script sends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_network: bool,
}
