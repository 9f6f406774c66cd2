//! Why the baseline is as slow as it is, and where the time of a step and of an epoch goes.

mod bottleneck;
mod evidence;
pub mod straggler;
pub mod validation;

pub use bottleneck::{Bottleneck, Overhead};
pub use evidence::Evidence;
use serde::Serialize;
use validation::Validation;

use super::Standings;
use super::hot_lines::SlowCode;
use crate::journal::Record;
use crate::protocol::trial::Phases;

/// Rates are in the summary's unit.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnosis {
    #[serde(skip)]
    pub bottleneck: Bottleneck,
    #[serde(skip)]
    pub workers: u64,
    /// The workers with which the model would not wait, as far as the machine has room for them.
    #[serde(skip)]
    pub needed_workers: u64,
    /// The gain if the bottleneck took no time at all.
    pub max_speedup: Option<f64>,
    pub loader_per_s: Option<f64>,
    /// The loader alone with no workers.
    pub inline_loader_per_s: Option<f64>,
    pub model_per_s: Option<f64>,
    pub both_per_s: f64,
    /// The share of the training time that loading costs; `None` for a loop with no loader.
    pub loader_share: Option<f64>,
    pub first_batch_s: Option<f64>,
    pub steady_step_s: f64,
    pub data_wait_s: f64,
    /// The rest of a steady step.
    pub phases: Option<Phases>,
    /// The shares of a step that the model spends in its kernels and in Python.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python_share: Option<f64>,
    /// The findings describe it.
    #[serde(skip)]
    pub slow_code: Vec<SlowCode>,
    pub ranks: u64,
    /// The share of a steady step in which a rank waits for the others, as the mean over the ranks.
    pub sync_share: Option<f64>,
    pub epoch_restart_s: Option<f64>,
    pub cpu_cores: Option<f64>,
    pub gpu_busy_share: Option<f64>,
    pub gpu_used_bytes: Option<u64>,
    pub validation: Validation,
    /// Validation's share of the time after start-up.
    pub validation_share: Option<f64>,
    /// `file:line` at which the loop collects its data with the model.
    pub collecting_site: Option<String>,
    pub epoch: Option<Epoch>,
    /// The epochs of `job_s`.
    #[serde(skip)]
    pub job_epochs: Option<f64>,
    pub job_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Epoch {
    pub training_s: f64,
    /// Validation and saving.
    pub between_s: f64,
    pub validation_share: Option<f64>,
}

impl Diagnosis {
    pub fn mostly_synchronises(&self) -> bool {
        self.sync_share.is_some_and(|share| share >= bottleneck::LARGE_SHARE)
    }

    /// `both_per_s` is the baseline's rate. `None` unless its steps were timed.
    pub fn new(record: &Record, standings: &Standings, both_per_s: f64) -> Option<Self> {
        let evidence = Evidence::gather(record, standings, both_per_s)?;
        let (baseline, (bottleneck, max_speedup)) = (evidence.baseline, evidence.bottleneck());
        let compute_s = baseline.step_s()? * (1.0 - baseline.wait_share()?);
        let steady_step_s = baseline.steady_step_s()?.max(compute_s);
        let validation = Validation::new(record);
        let (job, round_s) = (standings.job?, validation.round_s());
        let costs = standings.costs(standings.baseline()?, both_per_s);
        let pause_s = job.pause_per_sample_s(round_s.unwrap_or(0.0));
        let validation_share = round_s
            .filter(|_| job.rounds_per_sample.is_some())
            .map(|round_s| job.validation_per_sample_s(round_s) / (costs.sample_s + pause_s));
        let collecting = baseline.ready.as_ref().and_then(|ready| ready.collecting.as_ref());
        let (phases, ranks) =
            (evidence.phases.and_then(|phases| phases.scaled_to(compute_s)), baseline.rank_count());
        Some(Self {
            bottleneck,
            workers: evidence.workers,
            needed_workers: evidence.pipeline.workers_to_keep_up(),
            max_speedup,
            loader_per_s: evidence.loader_per_s,
            inline_loader_per_s: evidence.inline_per_s,
            model_per_s: evidence.model_per_s,
            both_per_s,
            loader_share: evidence.fed.then(|| evidence.loader_share()),
            first_batch_s: baseline.first_batch_s().filter(|_| evidence.fed),
            steady_step_s,
            data_wait_s: steady_step_s - compute_s,
            phases,
            kernel_share: evidence.model_split.map(|split| split.kernels),
            python_share: evidence.model_split.map(|split| split.python),
            slow_code: evidence.slow_code.clone(),
            ranks,
            sync_share: phases.filter(|_| ranks > 1).map(|phases| phases.sync_s / steady_step_s),
            epoch_restart_s: baseline.restart_s(),
            cpu_cores: baseline.usage.busy_cores,
            gpu_busy_share: baseline.usage.gpu_busy_share,
            gpu_used_bytes: baseline.usage.gpu_used_bytes,
            validation_share,
            collecting_site: collecting.and_then(|collecting| collecting.site.clone()),
            epoch: job.samples_per_epoch.map(|samples| Epoch {
                training_s: samples * costs.sample_s,
                between_s: samples * pause_s,
                validation_share,
            }),
            job_epochs: job.epochs(),
            job_s: job.total_s(costs, round_s.unwrap_or(0.0)),
            validation,
        })
    }
}
