//! Asks the CUDA driver which card a program would get. NVML cannot say, as it has another order.
//!
//! The driver reads its variables once in a process, so each question goes to a new `autotune`.

use std::ffi::OsString;
use std::process::{Command, Stdio};

/// The hidden command that prints [`crate::platform::cuda_driver::first_card_uuids`].
const COMMAND: &str = "card";

/// The UUIDs of the first card that a program with these variables would get.
pub fn ask_for_uuids(variables: impl Iterator<Item = (&'static str, OsString)>) -> Vec<String> {
    let ask = |program| Command::new(program).arg(COMMAND).envs(variables).stdin(Stdio::null()).output();
    let printed = std::env::current_exe().and_then(ask).map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&printed).lines().map(String::from).collect()
}
