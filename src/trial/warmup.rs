//! Finds the step at which a burst has reached its steady state.

use crate::policy::rate::{CHUNK_S, SETTLED_SHARE};
use crate::protocol::trial::{Loader, Step};
use crate::stats::median;

/// Consecutive steps, with their means.
struct Chunk {
    start: usize,
    busy_s: f64,
    duration_s: f64,
}

/// The first step after the very first one and after the last one-off.
pub fn first_ordinary(steps: &[Step]) -> usize {
    steps.iter().rposition(|step| step.one_off).unwrap_or(0) + 1
}

/// The first step after `settled` by which the batches that were loaded ahead until then are used
/// up. It can lie beyond the steps seen so far.
pub fn drained(steps: &[Step], settled: usize, loader: &Loader) -> usize {
    // The host moves loaded batches on to the GPU's queue at once, so a backlog can be there too.
    let fell_behind = steps[settled..].iter().any(|step| step.lead_lost_s > step.duration_s / 2.0);
    let on_gpu = if fell_behind { loader.wave } else { 0 };
    let prefetched = steps[settled].queued.map_or(loader.queue, u64::from);
    // While the loop consumes the queued batches, the workers get ahead by one more wave.
    let head_start = if prefetched >= loader.wave { loader.wave } else { 0 };
    // The first wave holds the workers' staggered start.
    (settled as u64)
        .saturating_add(prefetched)
        .saturating_add(head_start)
        .max(loader.wave)
        .saturating_add(on_gpu) as usize
}

/// The first step after `settled` by which the workers have filled their queue, and have made batches at
/// least twice as fast as the loop can use them. `None` if there is none, or if a later step waited.
pub fn well_supplied(steps: &[Step], settled: usize, loader: &Loader) -> Option<usize> {
    let first_epoch = steps.chunk_by(|_, next| !next.epoch_start).next()?;
    let step_s = median(&first_epoch.get(settled..)?.iter().map(Step::busy_s).collect::<Vec<_>>())?;
    let mut elapsed_s = 0.0;
    let supplied = first_epoch.iter().zip(1..).position(|(step, taken)| {
        let asked_s = elapsed_s + step.wait_s;
        elapsed_s += step.duration_s;
        let room = loader.batches_per_epoch.map_or(u64::MAX, |batches| batches.saturating_sub(taken));
        let queued = step.queued.map_or(0, u64::from);
        let is_full = queued > 0 && queued + 2 >= loader.queue.min(room);
        is_full && (taken + queued) as f64 * step_s >= 2.0 * asked_s
    })?;
    let start = supplied.max(settled);
    let never_waits =
        |step: &Step| step.wait_s <= SETTLED_SHARE * step_s && step.lead_lost_s <= SETTLED_SHARE * step_s;
    first_epoch[start..].iter().all(never_waits).then_some(start)
}

/// The step from which step times have settled. Waiting for data is left out of the comparison, because
/// it is uneven even in a steady state.
pub fn settled(steps: &[Step]) -> Option<usize> {
    let chunks = chunks(steps);
    let later: Vec<f64> = chunks.get(chunks.len().div_ceil(2)..)?.iter().map(|chunk| chunk.busy_s).collect();
    let steady_s = median(&later)?;
    chunks
        .iter()
        .find(|chunk| chunk.busy_s <= steady_s + SETTLED_SHARE * chunk.duration_s)
        .map(|chunk| chunk.start)
}

fn chunks(steps: &[Step]) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut start = first_ordinary(steps);
    let (mut duration_s, mut wait_s) = (0.0, 0.0);
    for (index, step) in steps.iter().enumerate().skip(start) {
        duration_s += step.duration_s;
        wait_s += step.wait_s;
        if duration_s >= CHUNK_S {
            let count = (index + 1 - start) as f64;
            chunks.push(Chunk {
                start,
                busy_s: (duration_s - wait_s) / count,
                duration_s: duration_s / count,
            });
            (start, duration_s, wait_s) = (index + 1, 0.0, 0.0);
        }
    }
    chunks
}
