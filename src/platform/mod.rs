//! The system calls that only Linux has, and what stands in for them elsewhere.
//!
//! Code outside this module may read `/proc` and `/sys`, as long as it can do without them.

#[cfg(not(unix))]
compile_error!("autotune needs Linux or macOS; on Windows, install it inside WSL2");

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
pub use system::*;

/// One call of `mount`. Relative paths start at the scratch folder.
#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub flags: libc::c_ulong,
    pub options: String,
    /// The error numbers which only mean that the folder has gone since the mount was planned.
    pub harmless_errors: Vec<i32>,
}

/// The mounts of one process.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub scratch: PathBuf,
    /// What a forked trial unmounts first: its server's overlays.
    pub detach: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    /// For each overlaid folder, where its changed files go. `None` for one that is written directly.
    pub copies: BTreeMap<String, Option<PathBuf>>,
}
