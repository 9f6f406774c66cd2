//! Finds the rank of a distributed job that the others wait for.

use crate::journal::Record;
use crate::stats::median;
use crate::trial::{Outcome, Rank};

/// The share of a step by which one rank has to differ from the usual one.
const LAG: f64 = 0.25;

/// A rank that stands out, with its share of the time and the median of the others'.
#[derive(Clone, Copy)]
pub struct Straggler {
    pub rank: usize,
    pub own: f64,
    pub usual: f64,
}

fn outlier(ranks: &[Rank], share: impl Fn(&Rank) -> Option<f64>) -> Option<Straggler> {
    let mut shares: Vec<f64> = ranks.iter().map(share).collect::<Option<_>>()?;
    let rank = (0..shares.len()).max_by(|&a, &b| shares[a].total_cmp(&shares[b]))?;
    let (own, usual) = (shares.remove(rank), median(&shares)?);
    (own - usual >= LAG).then_some(Straggler { rank, own, usual })
}

/// The rank that waits much longer for its batches than the others.
pub fn by_data_wait(outcome: &Outcome) -> Option<Straggler> {
    outlier(&outcome.ranks, |rank| rank.wait_share)
}

/// The rank that computes much longer than the others, in each probe that has split the baseline's steps.
pub fn by_compute_time(record: &Record) -> Vec<Option<Straggler>> {
    let splits = record.baseline_trials().filter(|trial| trial.outcome.phases.is_some());
    splits.map(|trial| outlier(&trial.outcome.ranks, |rank| Some(1.0 - rank.sync_share?))).collect()
}
