//! The arguments by which `tune` and `diagnose` name the user's job: a notebook or a command.

use std::path::Path;

use anyhow::Result;
use clap::Args;

use crate::error::bad_input;
use crate::spec::{Spec, flags};
use crate::text::shell_path;
use crate::workload::notebook::is_notebook;

#[derive(Args)]
pub struct WorkloadArguments {
    /// The Python that runs a notebook [default: python or python3 on the PATH]
    #[arg(long, value_name = "PATH", conflicts_with = "command")]
    python: Option<String>,
    /// The command that trains, in which {name} stands for a knob's value
    #[arg(last = true)]
    command: Vec<String>,
}

impl WorkloadArguments {
    /// `file` is the argument that stands in place of a command, and `subcommand` is for messages.
    pub fn spec(self, subcommand: &str, file: Option<&Path>, knobs: &[String]) -> Result<Spec> {
        match file {
            None => flags::tune(self.command, knobs),
            Some(file) if is_notebook(file) => {
                flags::tune(flags::notebook_command(file, self.python)?, knobs)
            }
            Some(file) if is_script(file) => {
                let script = shell_path(file);
                Err(bad_input!("a script goes after `--`: autotune {subcommand} -- python {script}"))
            }
            Some(file) => Err(bad_input!(
                "{} is not a notebook, whose name ends in .ipynb. A command goes after `--`: \
                 autotune {subcommand} -- python train.py",
                file.display()
            )),
        }
    }

    /// Whether `file` is meant as a notebook or a script, and not as a sweep file.
    pub fn is_named_by(&self, file: &Path) -> bool {
        is_notebook(file) || is_script(file) || self.python.is_some()
    }
}

fn is_script(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "py")
}
