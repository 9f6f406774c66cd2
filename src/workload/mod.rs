//! What is being tuned: a built-in model, the user's command, or a recorded table.

pub mod sources;
pub mod template;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What is being tuned. Paths are absolute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Workload {
    Native { model: String, data: Option<PathBuf> },
    Script(Script),
    Replay { table: PathBuf },
}

/// The user's command. Its arguments and the values of `env` may hold placeholders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where the command runs.
    pub folder: PathBuf,
}
