//! The reasons for which a trial that ran may still not win.

use std::fmt;

use bytesize::ByteSize;

use crate::machine;
use crate::policy::loss::{LEVEL_SHARE, SCATTER_FACTOR};
use crate::protocol::data_check::HazardKind;
use crate::stats::{mean, standard_deviation};
use crate::trial::Outcome;

const DUPLICATE_SAMPLES: &str = "duplicate-samples";
pub(super) const SHM: &str = "/dev/shm";

#[derive(Clone, Debug, PartialEq)]
pub enum Objection {
    DuplicateSamples,
    /// The trial's workers would give the model other data than the baseline's do.
    OtherData(HazardKind),
    /// The trial has another batch size, and a rate in steps does not compare across batch sizes.
    SamplesUnknown,
    /// The means of the early losses.
    LossDeparts {
        loss: f64,
        baseline: f64,
    },
    OverLimit {
        resource: &'static str,
        needed_bytes: u64,
        limit_bytes: u64,
    },
}

impl Objection {
    /// The code of the finding that reports it.
    pub fn code(&self) -> &'static str {
        match self {
            Self::DuplicateSamples => DUPLICATE_SAMPLES,
            Self::OtherData(_) => "held-back",
            Self::SamplesUnknown => "samples-unknown",
            Self::LossDeparts { .. } => "diverged",
            Self::OverLimit { resource: SHM, .. } => "shm-too-small",
            Self::OverLimit { .. } => "over-limit",
        }
    }

    /// What follows the objection in its finding, if the fix is not plain from it.
    pub fn advice(&self) -> Option<String> {
        matches!(self, Self::OverLimit { resource: SHM, .. }).then(|| {
            format!(" Once the queue of batches fills, a worker dies of a bus error. {}", machine::SHM_FIX)
        })
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::DuplicateSamples => f.write_str("its workers yield the same samples more than once"),
            Self::OtherData(_) => f.write_str("its workers are not shown to give the model the same data"),
            Self::SamplesUnknown => {
                f.write_str("the samples in a step are unknown, so batch sizes do not compare")
            }
            Self::LossDeparts { loss, baseline } => write!(
                f,
                "its early loss averages {loss:.4} where the baseline's averages {baseline:.4}, more than rounding and augmentation explain"
            ),
            Self::OverLimit { resource, needed_bytes, limit_bytes } => {
                write!(
                    f,
                    "it needs {} of {resource} with headroom, and the limit is {}",
                    ByteSize(needed_bytes),
                    ByteSize(limit_bytes)
                )
            }
        }
    }
}

pub(super) fn duplicates(outcome: &Outcome) -> Option<Objection> {
    outcome
        .findings
        .iter()
        .any(|finding| finding.code == DUPLICATE_SAMPLES)
        .then_some(Objection::DuplicateSamples)
}

/// Compares the losses of two runs of one recipe and seed, which saw the same first batches.
pub(super) fn departure(losses: &[f64], baseline: &[f64]) -> Option<Objection> {
    let shared = losses.len().min(baseline.len());
    let (losses, baseline) = (&losses[..shared], &baseline[..shared]);
    let changes: Vec<f64> = baseline.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let scatter = standard_deviation(&changes)? / 2f64.sqrt();
    let level = mean(&baseline.iter().map(|loss| loss.abs()).collect::<Vec<_>>())?;
    let (loss, baseline) = (mean(losses)?, mean(baseline)?);
    ((loss - baseline).abs() > LEVEL_SHARE * level + SCATTER_FACTOR * scatter)
        .then_some(Objection::LossDeparts { loss, baseline })
}
