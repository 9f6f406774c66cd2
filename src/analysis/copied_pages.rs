//! What a script's forked workers come to hold over the whole job, beyond what a burst shows.

use bytesize::ByteSize;

use super::Workers;
use crate::protocol::inspection::CopiedPages;
use crate::protocol::trial::Finding;
use crate::trial::Outcome;

/// Copies of fewer bytes are not worth a finding.
const NOTABLE_BYTES: u64 = 256 << 20;

/// What all workers of `trial` copy. A worker lives for an epoch, or if it persists for `epochs`.
pub fn bytes(pages: &CopiedPages, trial: &Outcome, epochs: f64) -> u64 {
    let workers = Workers::of(trial);
    let count = (workers.count().max(0) as u64 * trial.rank_count()) as f64;
    let lifetime = if workers.is_persistent() { epochs } else { 1.0 };
    let samples = trial.samples_per_epoch().unwrap_or(f64::MAX) * lifetime / count.max(1.0);
    // A read copies a page only if no earlier read has.
    let whole_bytes = pages.bytes as f64;
    (count * whole_bytes * (1.0 - (-samples * pages.sample_bytes / whole_bytes).exp())) as u64
}

/// `most_bytes` is the largest such amount among the trials.
pub fn finding(pages: &CopiedPages, most_bytes: u64) -> Option<Finding> {
    let message = format!(
        "`{}` holds {} Python objects, and each worker copies those that it reads, up to {}. With the most \
         workers that were tried that adds {} over the job, which counts towards the memory limit. Keep such \
         data in a NumPy array, a tensor or an Arrow table, which workers share.",
        pages.name,
        pages.items,
        ByteSize(pages.bytes),
        ByteSize(most_bytes)
    );
    (most_bytes >= NOTABLE_BYTES).then(|| Finding { code: "workers-copy-data".into(), message })
}
