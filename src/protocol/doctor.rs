//! What `harness/describe.py` answers when `autotune doctor` asks about a Python.

use serde::{Deserialize, Serialize};

/// A Python installation and its torch. Each `_error` says why the field before it is missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interpreter {
    pub path: String,
    pub version: String,
    pub torch: Option<String>,
    pub torch_error: Option<String>,
    pub built_for_cuda: Option<String>,
    /// The card on which a kernel ran.
    pub gpu: Option<String>,
    pub cuda_error: Option<String>,
}
