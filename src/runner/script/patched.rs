//! Has the harness write a winner as a command and a patch, and runs those on a private copy.

use std::fs::{self, File};
use std::mem::replace;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::ScriptRunner;
use super::package::Package;
use super::protect::{Layer, NO_SCRATCH};
use crate::protocol::patch::{Patch, PatchRequest};
use crate::runner::Request;
use crate::trial::Outcome;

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

impl ScriptRunner {
    /// Launches the proposed command, of which nothing that earlier trials have learned need hold.
    pub(super) fn run_patched(&mut self, request: &Request, proposal: &Patch) -> Result<Outcome> {
        self.end_trainings();
        self.launches.clear();
        let command = replace(&mut self.script.command, proposal.command.clone());
        let no_forks = self.no_forks.replace("the patched project is launched".to_owned());
        let (loader_key, advance, late_imports) =
            (self.loader_key.take(), self.advance, self.late_imports.clone());
        let outcome = self.run_with_shortcuts(request);
        self.launches.clear();
        (self.script.command, self.no_forks) = (command, no_forks);
        (self.loader_key, self.advance, self.late_imports) = (loader_key, advance, late_imports);
        outcome
    }

    /// A layer that holds the edited files, in which `command` is to find them.
    pub(super) fn patched_layer(&mut self, proposal: &Patch, command: &mut Command) -> Result<Layer> {
        let (layer, project) = (self.protection.new_layer()?, self.script.folder.canonicalize()?);
        let copy = self.protection.project_in(&layer, &project);
        for file in &proposal.files {
            let path = copy.join(&file.path);
            fs::create_dir_all(path.parent().unwrap_or(&copy)).context(NO_SCRATCH)?;
            fs::write(&path, &file.after.0).context(NO_SCRATCH)?;
            if file.before.is_some() {
                // The command may be the script itself.
                fs::set_permissions(&path, project.join(&file.path).metadata()?.permissions())?;
            }
        }
        let files: Vec<_> = proposal.files.iter().map(|file| project.join(&file.path)).collect();
        command.env("AUTOTUNE_PATCHED", serde_json::to_string(&files)?);
        Ok(layer)
    }
}
