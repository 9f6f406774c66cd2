//! The flags that `sweep`, `tune` and `diagnose` share.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::journal::RunLength;
use crate::search::StrategyName;
use crate::spec::{Spec, flags, placement, quantity};
use crate::workload::Workload;

#[derive(Args)]
pub struct Options {
    /// The results folder [default: results/<name of the sweep file or script>]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The most wall time to take, confirmation included, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = quantity::duration_s)]
    budget: Option<f64>,
    /// The most configurations to try, the baseline included
    #[arg(long, value_name = "N", value_parser = flags::trials)]
    trials: Option<usize>,
    /// auto, grid, random or anneal
    #[arg(long, value_name = "NAME", value_parser = flags::strategy)]
    strategy: Option<StrategyName>,
    /// Sets the order of the search, the weights and the first batches
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The length of the real job, to rank by its total time with compilation
    #[arg(long, value_name = "N", value_parser = flags::epochs)]
    epochs: Option<f64>,
    #[command(flatten)]
    placement: Placement,
    /// Let trials send what the script sends, such as its metrics and checkpoints
    #[arg(long)]
    allow_network: bool,
    /// Set earlier results aside instead of resuming them
    #[arg(long)]
    pub fresh: bool,
    /// Show what would be searched, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print summary.json instead of the summary in words
    #[arg(long)]
    pub json: bool,
    /// Show no progress
    #[arg(long, short)]
    pub quiet: bool,
}

impl Options {
    /// A flag wins over the sweep file.
    pub fn override_in(&self, spec: &mut Spec) -> Result<()> {
        let search = &mut spec.search;
        search.budget_s = self.budget.or(search.budget_s);
        search.trials = self.trials.or(search.trials);
        search.strategy = self.strategy.unwrap_or(search.strategy);
        search.seed = self.seed.unwrap_or(search.seed);
        spec.job = self.epochs.map(|epochs| RunLength { epochs }).or(spec.job);
        if let Workload::Script(script) = &mut spec.workload {
            script.allow_network = self.allow_network;
        }
        self.placement.apply_to(spec)
    }
}

/// Where the trials run.
#[derive(Args)]
pub struct Placement {
    /// Run one trial on each at a time, such as cuda:0,cuda:1, with a share of the cores each
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    devices: Option<Vec<String>>,
    /// Run the trials in Slurm allocations, as [slurm] says or as in --slurm=partition=gpu,gpus=1,cpus=8,parallel=4
    #[arg(long, value_name = "SETTINGS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(conflicts_with = "devices")]
    slurm: Option<Vec<String>>,
}

impl Placement {
    pub fn apply_to(&self, spec: &mut Spec) -> Result<()> {
        self.devices.iter().try_for_each(|names| placement::use_devices(spec, names))?;
        self.slurm.iter().try_for_each(|settings| placement::use_slurm(spec, settings))
    }

    pub fn is_given(&self) -> bool {
        self.devices.is_some() || self.slurm.is_some()
    }
}
