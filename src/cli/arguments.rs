//! The commands and flags.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::options::Options;
use super::winner::WinnerArguments;
use super::workload::WorkloadArguments;
use super::{apply, compare, diagnose, doctor, init, report, verify};

/// Finds the settings that make PyTorch training fastest, and proves the gain.
#[derive(Parser)]
#[command(
    name = "autotune",
    version,
    after_help = "Examples:
  autotune diagnose -- python train.py     say why it is slow
  autotune tune -- python train.py         tune your own script, unmodified
  autotune apply results/train             write the winner into your files
  autotune verify results/train            check that the gain lasts
  autotune verify results/train --quality  check that the model learns as well
  autotune run results/train               train with the settings that won
  autotune init                            write sweep.toml for this machine
  autotune sweep sweep.toml                search the space that it describes

Exit codes: 0 done, 1 could not finish, 2 bad input, 3 a check failed, 130 interrupted."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: CliCommand,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Search the space that a sweep file describes
    #[command(after_help = "Examples:
  autotune sweep sweep.toml --dry-run
  autotune sweep sweep.toml --budget 5m --out results/first

Repeating a command resumes it.")]
    Sweep {
        #[arg(value_name = "SPEC.toml")]
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Tune your own training script or notebook, unmodified
    #[command(after_help = "Examples:
  autotune tune --budget 2m -- python train.py
  autotune tune --knob num_workers=0,2,4,8 --knob precision=fp32,bf16 -- python train.py
  autotune tune --knob image_size=128,224 -- python train.py
  autotune tune --knob seq_len=128,256 -- python train.py --len {seq_len}
  autotune tune --devices cuda:0,cuda:1 -- python train.py
  autotune tune -- torchrun --nproc-per-node 2 train.py
  autotune tune train.ipynb --python .venv/bin/python")]
    Tune {
        /// A notebook, whose code cells are run from top to bottom
        #[arg(
            value_name = "NOTEBOOK.ipynb",
            required_unless_present = "command",
            conflicts_with = "command"
        )]
        notebook: Option<PathBuf>,
        /// Search these values instead of the default space (repeatable)
        #[arg(long = "knob", value_name = "NAME=V1,V2")]
        knobs: Vec<String>,
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        workload: WorkloadArguments,
    },
    /// Say why training is slow, without searching
    Diagnose(diagnose::Arguments),
    /// Write the winner into your files, and print the command to train with
    Apply(apply::Arguments),
    /// Run the winner at length, and check that its rate and its memory last, or that the model learns as well
    Verify(verify::Arguments),
    /// Run your command for real with the winning settings
    #[command(after_help = "Example:
  autotune run results/train")]
    Run(WinnerArguments),
    /// Rebuild every output from the journal
    Report(report::Arguments),
    /// Show what changed between two sweeps
    Compare(compare::Arguments),
    /// Check the GPUs, both runners' torch and this machine's limits
    Doctor(doctor::Arguments),
    /// Write a commented sweep file that suits this machine
    Init(init::Arguments),
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = "Example:
  autotune completions bash > ~/.local/share/bash-completion/completions/autotune")]
    Completions { shell: clap_complete::Shell },
    /// Run trials for another autotune, which starts this itself
    #[command(hide = true)]
    Slot,
    /// Print the UUID of the first CUDA device for another autotune, which starts this itself
    #[command(hide = true)]
    Card,
    /// Mask the secrets in the logs of another autotune that was killed, which starts this itself
    #[command(hide = true)]
    MaskLogs { folder: PathBuf },
}
