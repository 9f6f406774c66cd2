//! The arguments by which `apply`, `verify` and `run` name a sweep's winner.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::hide;
use crate::journal::Record;

#[derive(Args)]
pub struct WinnerArguments {
    /// The results folder of a sweep
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// Use the best settings even if they change the recipe, such as the batch or image size
    #[arg(long)]
    pub allow_recipe_change: bool,
    /// The folder to run the command in, where moving or copying has left that in doubt
    #[arg(long, value_name = "FOLDER")]
    pub project: Option<PathBuf>,
}

impl WinnerArguments {
    /// Points the sweep's `record` at where its project is now, and keeps its secrets off stderr.
    pub fn locate(&self, record: Record) -> Result<Record> {
        hide(record.plan.secrets());
        record.located(&self.folder, self.project.as_deref())
    }
}
