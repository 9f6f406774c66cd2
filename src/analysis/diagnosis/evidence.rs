//! Finds the trials of a journal that bear on the baseline's bottleneck.

use std::sync::Arc;

use crate::analysis::hot_lines::{LineShares, SlowCode};
use crate::analysis::waste::{self, NeedlessWork};
use crate::analysis::{Standings, Workers, history};
use crate::bottleneck::Pipeline;
use crate::journal::{Record, Trial};
use crate::protocol::inspection::WasteKind;
use crate::protocol::profile::Activity;
use crate::protocol::trial::{Phases, Probe};
use crate::space::{Config, knob};
use crate::trial::Outcome;
use crate::workload::Workload;

/// A rate of one half is there only if it was measured.
pub struct Evidence<'a> {
    pub baseline: &'a Outcome,
    pub both_per_s: f64,
    pub model_per_s: Option<f64>,
    pub loader_per_s: Option<f64>,
    /// The loader with no workers, which shows what loading itself costs.
    pub inline_per_s: Option<f64>,
    /// An estimate of `inline_per_s`, from the few samples that the inspection loaded.
    pub inspected_per_s: Option<f64>,
    /// The settings for a probe of `inline_per_s`, unless the workers cannot be set.
    pub inline_config: Option<Config>,
    pub phases: Option<Phases>,
    /// The share of the step that is neither the model's needed work nor loading.
    pub overhead_share: f64,
    pub model_split: Option<ModelSplit>,
    pub slow_code: Vec<SlowCode>,
    /// The batches come from a loader that a probe can drain or replace.
    pub fed: bool,
    pub workers: u64,
    pub pipeline: Pipeline,
}

/// The time of a step apart from loading, as shares of the whole step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelSplit {
    pub kernels: f64,
    /// In the model, with the dispatch of operations that are too small to compute for long.
    pub python: f64,
    /// Outside the model, but for validation.
    pub other: f64,
}

impl<'a> Evidence<'a> {
    pub fn gather(record: &'a Record, standings: &'a Standings, both_per_s: f64) -> Option<Self> {
        let (plan, baseline) = (&record.plan, standings.baseline()?.outcome());
        let ready = baseline.ready.as_ref().filter(|_| baseline.reading.is_some())?;
        let workers = Workers::of(baseline).count();
        let inline_config = Some(history::without_workers(&plan.baseline, baseline))
            .filter(|_| workers == 0 || !plan.inert.contains_key(knob::NUM_WORKERS));
        let native = matches!(plan.workload, Workload::Native { .. });
        let fed = native || ready.collecting.is_none() && baseline.steps.iter().any(|step| step.epoch_start);
        let probed = |probe, config: &Config| {
            Some(history::probed(record, probe, config).filter(|_| fed)?.rate?.per_s)
        };
        let pipeline = history::pipeline(record, standings)?;
        // With no workers on a CPU, the baseline's waits are the time of the loader alone.
        let waited = (fed && workers == 0 && !pipeline.gpu).then(|| pipeline.inline_loader_per_s());
        let shares = LineShares::of(record, baseline);
        let slow_code = shares.as_ref().map(LineShares::slow_code).unwrap_or_default();
        Some(Self {
            baseline,
            both_per_s,
            model_per_s: probed(Probe::Model, &plan.baseline),
            loader_per_s: probed(Probe::Loader, &plan.baseline).or(waited),
            inline_per_s: inline_config.as_ref().and_then(|config| probed(Probe::Loader, config)).or(waited),
            inspected_per_s: record.inspected_loading().map(|it| baseline.rank_count() as f64 / it.sample_s),
            inline_config,
            phases: history::phases(record, &plan.baseline),
            overhead_share: overhead_share(record, baseline, shares.as_ref(), &slow_code),
            model_split: model_split(record, baseline, shares.as_ref()).filter(|_| !native),
            slow_code,
            fed,
            workers: workers.unsigned_abs(),
            pipeline,
        })
    }
}

/// A card runs its kernels beside Python, so Python counts there only for as long as the card is idle.
fn model_split(record: &Record, baseline: &Outcome, shares: Option<&LineShares>) -> Option<ModelSplit> {
    let model = shares.map(|shares| shares.share_of(Activity::Model));
    let other = shares.map_or(0.0, |shares| shares.share_of(Activity::Other));
    if record.environment.device.id.is_cpu() {
        let kernels = shares?.kernel_share()?;
        return Some(ModelSplit { kernels, python: (model? - kernels).max(0.0), other });
    }
    let model = model.unwrap_or(1.0 - baseline.wait_share()?);
    let kernels = baseline.usage.gpu_busy_share?.min(model);
    Some(ModelSplit { kernels, python: model - kernels, other })
}

fn overhead_share(
    record: &Record,
    baseline: &Outcome,
    shares: Option<&LineShares>,
    slow_code: &[SlowCode],
) -> f64 {
    let of_lines = shares
        .map_or(0.0, |shares| shares.share_of(Activity::Other) + shares.share_of(Activity::Validation))
        + slow_code.iter().map(|code| code.model_share).sum::<f64>();
    let in_model = |fault: &NeedlessWork| match fault.waste.kind {
        WasteKind::Padding | WasteKind::MergeParamGroups => fault.share,
        WasteKind::DetectAnomaly => {
            let turned_off =
                |trial: &&Arc<Trial>| trial.config.get(knob::DETECT_ANOMALY) == Some(&false.into());
            let rate = record.trials.iter().filter(turned_off).find_map(|trial| trial.outcome.rate)?;
            Some((1.0 - baseline.rate?.per_s / rate.per_s).max(0.0))
        }
        _ => None,
    };
    let faults = record.inspected().map(waste::faults).unwrap_or_default();
    (of_lines + faults.iter().filter_map(in_model).sum::<f64>()).min(1.0)
}
