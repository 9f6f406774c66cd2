//! Turns the steps that a burst happened to see into typical steps of the job: each with its share of the
//! periodic work, and with a batch of the epoch's mean size.

use super::periodic::{self, PeriodicWork};
use super::warmup;
use crate::protocol::trial::{Loader, Step};
use crate::stats::{mean, median};

/// A loop that waits for its workers for less than this share of the time is not limited by them.
const LEAST_WAIT_SHARE: f64 = 0.05;
/// This many steps of unequal size are needed to tell what a step's size costs, and this many are used.
const FEWEST_SIZED_STEPS: usize = 6;
const MOST_SIZED_STEPS: usize = 64;
/// Two steps show what size costs only if they differ by this share of the mean size.
const LEAST_SIZE_GAP: f64 = 0.1;

/// Steps that each hold the same share of the periodic work.
pub struct Evened {
    pub steps: Vec<Step>,
    pub periods: Option<WholePeriods>,
}

/// The window must hold a multiple of `steps` steps, and start no sooner than at `earliest`.
#[derive(Clone, Copy)]
pub struct WholePeriods {
    pub steps: usize,
    pub earliest: usize,
}

/// Takes periodic work out of the steps that did it, and gives each step its share.
///
/// Workers that limit the loop catch up during that work, so the steps after it are faster than the others.
/// A period of up to `short_s` is then timed whole. After a longer one the warm-up starts again.
pub fn with_periodic_share(
    steps: &[Step],
    all_work: &[PeriodicWork],
    loader: &Loader,
    short_s: f64,
) -> Evened {
    let mut evened = Evened { steps: steps.to_vec(), periods: None };
    if all_work.is_empty() {
        return evened;
    }
    let (start, wave) = (warmup::first_ordinary(steps), loader.wave.max(1) as usize);
    let waits: Vec<f64> = steps.iter().skip(start.max(wave)).map(|step| step.wait_s).collect();
    let wait_s = mean(&waits).filter(|_| loader.queue > 0).unwrap_or(0.0);
    let (excess, slow_s) = periodic::excess_s(steps);
    let busy: Vec<f64> = steps.iter().skip(start).map(Step::busy_s).collect();
    let step_s = median(&busy).unwrap_or(0.0) + wait_s;
    let due: Vec<Vec<usize>> = all_work.iter().map(|work| work.among(steps)).collect();
    let kinds_at = |index: usize| due.iter().filter(|due| due.binary_search(&index).is_ok()).count();
    let (mut whole, mut earliest, mut added_s) = (Vec::new(), 0, 0.0);
    for (work, due) in all_work.iter().zip(&due) {
        // Another batch size can move the work to other steps, and steps of unequal size hide its time.
        let has_one_size = loader.sample_size.is_none();
        let looks_like_it = |index: &usize| {
            let likely = (work.extra_s / 2.0).max(slow_s)..2.0 * work.extra_s;
            has_one_size
                && kinds_at(*index) == 0
                && excess[*index].is_some_and(|seconds| likely.contains(&seconds))
        };
        let moved = (start..steps.len()).filter(looks_like_it).filter(|_| {
            due.iter().any(|&index| {
                index >= start && excess[index].is_some_and(|seconds| seconds < work.extra_s / 2.0)
            })
        });
        let (due, moved): (Vec<usize>, Vec<usize>) =
            (due.iter().copied().filter(|&index| index >= start).collect(), moved.collect());
        let done = if moved.is_empty() { due } else { moved };
        let alone = done.iter().filter(|&&index| has_one_size && kinds_at(index) <= 1);
        let seen: Vec<f64> = alone.filter_map(|&index| excess[index]).collect();
        let extra_s = median(&seen).map_or(work.extra_s, |seconds| seconds.max(0.0));
        let share = work.share(loader.batches_per_epoch);
        let disturbs_queue = !done.is_empty() && wait_s > LEAST_WAIT_SHARE * step_s && extra_s > step_s / 2.0;
        let is_short = work.every <= loader.queue as usize + 4 * wave + (short_s / step_s).min(1e9) as usize;
        for &index in &done {
            let step = &mut evened.steps[index];
            step.duration_s -= extra_s.min(step.busy_s()).max(0.0);
            step.one_off |= disturbs_queue && !is_short;
        }
        if disturbs_queue && is_short {
            whole.push(*work);
            earliest = earliest.max(done[0] + 1);
            added_s += share * extra_s;
        } else {
            // The batches that are loaded during the work save the loop as much waiting afterwards.
            // On average half a wave of them was under way already.
            let saved_s = ((loader.queue as f64 - wave as f64 / 2.0).max(0.0) * step_s).min(wait_s / share);
            added_s += share * (extra_s - saved_s).max(0.0);
        }
    }
    evened.steps.iter_mut().for_each(|step| step.duration_s += added_s);
    Evened { periods: periodic::period(&whole).map(|steps| WholePeriods { steps, earliest }), ..evened }
}

/// Gives each step the time that it would take with samples of the epoch's mean size. What size costs is
/// read from the steps themselves, so this is `None` while they are too few.
pub fn at_mean_size(steps: &[Step], loader: &Loader) -> Option<Vec<Step>> {
    let Some(sample_size) = loader.sample_size.filter(|_| steps.iter().any(|step| step.size > 0)) else {
        return Some(steps.to_vec());
    };
    let ordinary =
        steps.get(warmup::first_ordinary(steps)..).filter(|steps| steps.len() >= FEWEST_SIZED_STEPS)?;
    let latest = &ordinary[ordinary.len().saturating_sub(MOST_SIZED_STEPS)..];
    let busy_cost = seconds_per_size(latest, Step::busy_s);
    // With workers, a step waits for other batches than its own.
    let wait_cost = if loader.queue == 0 { seconds_per_size(latest, |step| step.wait_s) } else { 0.0 };
    let resized = |step: &Step| {
        let lacking = sample_size * step.samples as f64 - step.size as f64;
        let wait_s = (step.wait_s + wait_cost * lacking).max(0.0);
        Step { wait_s, duration_s: wait_s + (step.busy_s() + busy_cost * lacking).max(0.0), ..*step }
    };
    Some(steps.iter().map(resized).collect())
}

/// The median slope between two steps (Theil and Sen's estimator), which slow first steps do not bend. It is
/// at most that of a quadratic cost, and that of a proportional one if the steps are too alike to tell.
fn seconds_per_size(steps: &[Step], seconds: impl Fn(&Step) -> f64) -> f64 {
    let total_size = steps.iter().map(|step| step.size as f64).sum::<f64>().max(1.0);
    let proportional = (steps.iter().map(&seconds).sum::<f64>() / total_size).max(0.0);
    let least_gap = LEAST_SIZE_GAP * total_size / steps.len() as f64;
    let pairs = steps.iter().flat_map(|one| steps.iter().map(move |other| (one, other)));
    let slope = |(large, small): (&Step, &Step)| {
        let gap = large.size as f64 - small.size as f64;
        (gap >= least_gap).then(|| (seconds(large) - seconds(small)) / gap)
    };
    median(&pairs.filter_map(slope).collect::<Vec<_>>())
        .unwrap_or(proportional)
        .clamp(0.0, 2.0 * proportional)
}
