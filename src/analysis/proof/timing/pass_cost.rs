//! What the passes over one loader cost in the real job, from the first batches of those that were timed.

use super::Comparison;
use crate::policy::proof::LEAST_STEADY_SHARE;
use crate::protocol::proof::{Passes, Side, TimedPass};
use crate::trial::periodic::PeriodicWork;

#[derive(Clone, Copy, Debug)]
pub(super) struct PassCost {
    /// A batch's time after the first pass, with its share of starting the loader and of periodic work.
    pub batch_s: f64,
    /// 1 where samples are not counted.
    pub batch_samples: f64,
    /// What the first pass takes beyond that.
    pub first_extra_s: f64,
}

impl PassCost {
    /// `passes` are among those of `side`.
    pub fn of(comparison: &Comparison, passes: &Passes, side: &Side) -> Option<Self> {
        let is_main = side.passes.iter().find(|it| it.trains) == Some(passes);
        let periodic = if is_main { comparison.record.periodic_work() } else { Vec::new() };
        let (first, later) = passes.timed.split_first()?;
        let (later_s, later_batches) = later
            .iter()
            .map(|pass| whole(pass, &periodic))
            .fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let cold_s = steady_batch_s(first, &periodic);
        let mut batch_s = if later.is_empty() { cold_s } else { later_s / later_batches };
        // Passes that were cut short have all read the few samples that the cache holds.
        let own_share = comparison.record.data_check().and_then(|check| check.cache_hits).filter(|_| is_main);
        if let Some(share) =
            passes.cached_share.or(own_share).filter(|_| first.batches > Some(first.real_batches))
        {
            batch_s = share * batch_s + (1.0 - share) * cold_s.max(batch_s);
        }
        let (first_s, first_batches) = whole(first, &periodic);
        let total = |count: fn(&TimedPass) -> u64| passes.timed.iter().map(count).sum::<u64>() as f64;
        let batch_samples = (total(|pass| pass.samples) / total(|pass| pass.real_batches)).max(1.0);
        Some(Self { batch_s, batch_samples, first_extra_s: first_s - first_batches * batch_s })
    }
}

/// The time and the batches of the whole pass. One with no end counts as far as it was timed.
fn whole(pass: &TimedPass, periodic: &[PeriodicWork]) -> (f64, f64) {
    let batches = pass.batches.unwrap_or(0).max(pass.real_batches);
    (pass.seconds + (batches - pass.real_batches) as f64 * steady_batch_s(pass, periodic), batches as f64)
}

/// Periodic work counts at its share of a long training, however much of it fell into the laps.
fn steady_batch_s(pass: &TimedPass, periodic: &[PeriodicWork]) -> f64 {
    let (timed, seconds) = match pass.laps_s.len() {
        0 => (0..pass.real_batches, pass.seconds),
        count => (pass.span.in_laps(count), pass.laps_s.iter().sum()),
    };
    let seen_s = |work: &PeriodicWork| {
        let earlier = if work.by_epoch { 0 } else { pass.first_step };
        let does_it = |batch: &u64| {
            ((earlier + batch) as usize).checked_sub(work.first).is_some_and(|it| it % work.every.max(1) == 0)
        };
        timed.clone().filter(does_it).count() as f64 * work.extra_s
    };
    let steady_s = (seconds - periodic.iter().map(seen_s).sum::<f64>()).max(LEAST_STEADY_SHARE * seconds);
    let periodic_s: f64 = periodic.iter().map(|work| work.share(pass.batches) * work.extra_s).sum();
    steady_s / (timed.end - timed.start) as f64 + periodic_s
}
