//! Has the harness write a winner as a command and a patch.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::package::Package;
use super::protect::NO_SCRATCH;
use crate::protocol::patch::{Patch, PatchRequest};

/// Runs in the Python of the script, since only that is sure to read its syntax.
pub fn write_patch(request: &PatchRequest) -> Result<Patch> {
    let python = request.layout["python"].as_str().context("the script's Python is unknown")?;
    let package = Package::unpack()?;
    let input = package.path().join("request.json");
    fs::write(&input, serde_json::to_vec(request)?).context(NO_SCRATCH)?;
    let output = Command::new(python)
        .args(["-BESs", "-m", "autotune_harness.modes.write_patch"])
        .current_dir(package.path())
        .stdin(File::open(&input)?)
        .output()
        .with_context(|| format!("cannot start {python}"))?;
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or("it was killed"));
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
