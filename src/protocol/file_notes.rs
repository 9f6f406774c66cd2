//! What the processes of a script note about files and servers. All of them append to one file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Paths are absolute.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FileNote {
    /// A file of the project was imported, or read as configuration. It had last been saved at that time.
    Source { path: PathBuf, modified_ns: i64 },
    /// The script writes this file, or it has turned out to be data. This overrules `Source`.
    NotASource { path: PathBuf },
    /// A large file was opened for reading and writing. It was `copied`, or else mapped privately.
    OpenedForWriting { path: PathBuf, size_bytes: u64, copied: bool },
    /// A private copy of this file does not fit, so the process has ended its trial.
    TooLarge { path: PathBuf, size_bytes: u64 },
    /// The process has kept `what` from a server. `line` is the user's, with the one that calls it.
    HeldBack { line: Option<String>, what: String },
}
