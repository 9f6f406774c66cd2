//! Finds the work that a loop does every N steps, such as logging or saving, from the times of its steps.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::protocol::trial::Step;
use crate::stats::median;

/// A step is slow if it exceeds the usual one by this time, by this share of it, and by this many median
/// deviations.
const LEAST_EXTRA_S: f64 = 0.005;
const LEAST_EXTRA_SHARE: f64 = 0.25;
const LEAST_DEVIATIONS: f64 = 6.0;
/// Work that was seen only once or twice must take this long, since a busy machine causes shorter stalls.
const LEAST_RARE_S: f64 = 0.08;
/// A single slow step among this many first ones is warm-up.
const WARM_UP_STEPS: usize = 3;
/// The distances from a slow step to this many later ones are tried as periods, as some are mere stalls.
const NEIGHBOURS: usize = 6;
const MOST_KINDS: usize = 4;

/// Work that comes every `every` steps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeriodicWork {
    pub every: usize,
    /// The index, from 0, of the first step that does it.
    pub first: usize,
    /// The script counts its steps anew in each epoch.
    pub by_epoch: bool,
    /// What it adds to a step that does it.
    pub extra_s: f64,
}

impl PeriodicWork {
    /// The indices of the steps that do the work.
    pub fn among(&self, steps: &[Step]) -> Vec<usize> {
        self.within(&epochs(steps)).collect()
    }

    fn within(&self, epochs: &[Range<usize>]) -> impl Iterator<Item = usize> {
        let all = 0..epochs.last().map_or(0, |epoch| epoch.end);
        let counted = if self.by_epoch { epochs.to_vec() } else { vec![all] };
        counted.into_iter().flat_map(|range| range.skip(self.first).step_by(self.every.max(1)))
    }

    /// The share of a long training's steps that do it.
    pub fn share(&self, batches_per_epoch: Option<u64>) -> f64 {
        let every = self.every.max(1);
        match batches_per_epoch.filter(|&batches| self.by_epoch && batches > 0) {
            Some(batches) => {
                (batches as usize).saturating_sub(self.first).div_ceil(every) as f64 / batches as f64
            }
            None => 1.0 / every as f64,
        }
    }
}

/// The longest period: that many steps hold each kind of work at least once.
pub fn period(work: &[PeriodicWork]) -> Option<usize> {
    work.iter().map(|work| work.every).max()
}

/// The periodic work in `steps`, which start at the loop's first turn. The most frequent comes first.
pub fn find(steps: &[Step]) -> Vec<PeriodicWork> {
    let (mut excess, least_s) = excess_s(steps);
    let epochs = epochs(steps);
    let mut found: Vec<PeriodicWork> = Vec::new();
    while found.len() < MOST_KINDS
        && let Some(work) = candidates(&slow(&excess, least_s), &epochs)
            .find_map(|work| timed(work, &excess, &epochs, least_s))
    {
        for index in work.within(&epochs) {
            excess[index] = excess[index].map(|seconds| seconds - work.extra_s);
        }
        found.push(work);
    }
    // Work whose second time was not reached is taken to have come at the end of its first period.
    let explained: BTreeSet<usize> = found.iter().flat_map(|work| work.within(&epochs)).collect();
    let once = slow(&excess, least_s.max(LEAST_RARE_S))
        .into_iter()
        .filter(|&index| index >= WARM_UP_STEPS && 2 * index >= steps.len() && !explained.contains(&index))
        .filter_map(|index| Some((index, excess[index]?)))
        .max_by(|one, other| one.1.total_cmp(&other.1));
    found.extend(once.map(|(first, extra_s)| PeriodicWork {
        every: first + 1,
        first,
        by_epoch: false,
        extra_s,
    }));
    found
}

/// `pattern` with its time, if four in five of its steps are slow.
fn timed(
    pattern: PeriodicWork,
    excess: &[Option<f64>],
    epochs: &[Range<usize>],
    least_s: f64,
) -> Option<PeriodicWork> {
    let mut seen: Vec<f64> = pattern.within(epochs).filter_map(|index| excess[index]).collect();
    seen.sort_by(f64::total_cmp);
    let needed_s = if seen.len() > 2 { least_s } else { least_s.max(LEAST_RARE_S) };
    // The lower median, since the first time often imports or opens something too.
    (seen.len() > 1 && seen[seen.len() / 5] >= needed_s)
        .then(|| PeriodicWork { extra_s: seen[(seen.len() - 1) / 2], ..pattern })
}

/// Finds it from the times of each epoch's steps. `None` if too few of them have a time.
pub fn find_in_epochs(epochs_s: &[Vec<Option<f64>>]) -> Option<Vec<PeriodicWork>> {
    let step = |(place, seconds): (usize, &Option<f64>)| Step {
        duration_s: seconds.unwrap_or(0.0),
        one_off: seconds.is_none(),
        epoch_start: place == 0,
        ..Step::default()
    };
    let steps: Vec<Step> = epochs_s.iter().flat_map(|epoch| epoch.iter().enumerate().map(step)).collect();
    (steps.iter().filter(|step| !step.one_off).count() > WARM_UP_STEPS).then(|| find(&steps))
}

/// Finds it from several trials of one script. A step counts as slow only if at least two trials reached
/// it, and it was slow in all of them.
pub fn find_in_common(trials: &[&[Step]]) -> Vec<PeriodicWork> {
    let mut by_length = trials.to_vec();
    by_length.sort_by_key(|steps| std::cmp::Reverse(steps.len()));
    let Some(&second_longest) = by_length.get(1) else { return Vec::new() };
    let slow_by = |steps: &&[Step]| {
        let (excess, least_s) = excess_s(steps);
        let if_slow = |seconds: f64| if seconds >= least_s { seconds } else { 0.0 };
        excess.into_iter().map(|seconds| seconds.map(if_slow)).collect::<Vec<_>>()
    };
    let excesses: Vec<Vec<Option<f64>>> = trials.iter().map(slow_by).collect();
    let common = |(index, step): (usize, &Step)| {
        let seen: Vec<f64> = excesses.iter().filter_map(|excess| *excess.get(index)?).collect();
        let duration_s = seen.iter().copied().reduce(f64::min).unwrap_or(0.0);
        Step { duration_s, one_off: seen.len() < 2, epoch_start: step.epoch_start, ..Step::default() }
    };
    find(&second_longest.iter().enumerate().map(common).collect::<Vec<_>>())
}

/// Whether a step after warm-up took so much longer than the others that it may hold periodic work.
pub fn has_slow_step(steps: &[Step]) -> bool {
    let (excess, least_s) = excess_s(steps);
    slow(&excess, least_s.max(LEAST_RARE_S)).last().is_some_and(|&index| index >= WARM_UP_STEPS)
}

/// How much longer than usual each step computed, and from how much on that is slow. The first step and
/// one-offs have no value.
pub(super) fn excess_s(steps: &[Step]) -> (Vec<Option<f64>>, f64) {
    let busy_s = |(index, step): (usize, &Step)| (index > 0 && !step.one_off).then(|| step.busy_s());
    let busy: Vec<Option<f64>> = steps.iter().enumerate().map(busy_s).collect();
    let mut sorted: Vec<f64> = busy.iter().flatten().copied().collect();
    sorted.sort_by(f64::total_cmp);
    // Below the median, since up to half of the steps may do periodic work.
    let usual = &sorted[..(sorted.len() / 2).max(1).min(sorted.len())];
    let usual_s = usual.last().copied().unwrap_or(0.0);
    let deviation_s = usual_s - median(usual).unwrap_or(0.0);
    let least_s = LEAST_EXTRA_S.max(LEAST_EXTRA_SHARE * usual_s).max(LEAST_DEVIATIONS * deviation_s);
    (busy.into_iter().map(|seconds| seconds.map(|seconds| seconds - usual_s)).collect(), least_s)
}

fn slow(excess: &[Option<f64>], least_s: f64) -> Vec<usize> {
    (0..excess.len()).filter(|&index| excess[index].is_some_and(|seconds| seconds >= least_s)).collect()
}

fn epochs(steps: &[Step]) -> Vec<Range<usize>> {
    let mut end = 0;
    let range = |epoch: &[Step]| {
        end += epoch.len();
        end - epoch.len()..end
    };
    steps.chunk_by(|_, next| !next.epoch_start).map(range).collect()
}

/// The patterns that pairs of slow steps suggest, shortest period first. Where both ways of counting fit,
/// the count by epoch comes first.
fn candidates(slow: &[usize], epochs: &[Range<usize>]) -> impl Iterator<Item = PeriodicWork> + use<> {
    let longest_epoch = epochs.iter().map(Range::len).max().unwrap_or(0);
    let mut patterns = BTreeSet::new();
    for (rank, &index) in slow.iter().enumerate() {
        let epoch = &epochs[epochs.partition_point(|epoch| epoch.end <= index)];
        let place = index - epoch.start;
        if epochs.len() > 1 {
            patterns.insert((longest_epoch, false, place));
        }
        for &later in slow[rank + 1..].iter().take(NEIGHBOURS) {
            let every = later - index;
            patterns.insert((every, true, index % every));
            if epochs.len() > 1 && epoch.contains(&later) {
                patterns.insert((every, false, place % every));
            }
        }
    }
    patterns.into_iter().filter(|&(every, ..)| every > 1).map(|(every, over_all_epochs, first)| {
        PeriodicWork { every, first, by_epoch: !over_all_epochs, extra_s: 0.0 }
    })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Steps of about 1 ms in epochs of 45, of which one in 50 stalls. `extra_s` is given a step's index
    /// in the job and in its epoch.
    fn hurried(count: usize, extra_s: impl Fn(usize, usize) -> f64) -> Vec<Step> {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let step = |index: usize| {
            let stall_s = if rng.random_bool(0.02) { rng.random_range(0.005..0.03) } else { 0.0 };
            let duration_s = rng.random_range(0.0008..0.0012) + stall_s + extra_s(index, index % 45);
            Step { duration_s, epoch_start: index.is_multiple_of(45), ..Step::default() }
        };
        (0..count).map(step).collect()
    }

    fn every(count: usize, index: usize, seconds: f64) -> f64 {
        if (index + 1).is_multiple_of(count) { seconds } else { 0.0 }
    }

    /// Each with its time in hundredths of a second.
    fn patterns(work: &[PeriodicWork]) -> Vec<(usize, usize, bool, f64)> {
        work.iter()
            .map(|work| (work.every, work.first, work.by_epoch, (100.0 * work.extra_s).round()))
            .collect()
    }

    #[test]
    fn stalls_and_work_that_is_done_once_have_no_period() {
        assert_eq!(find(&hurried(3000, |_, _| 0.0)), []);
        assert_eq!(find(&hurried(3000, |index, _| if index == 20 { 2.0 } else { 0.0 })), []);
        assert_eq!(find(&[]), []);
    }

    #[test]
    fn logging_and_saving_are_told_apart() {
        let work = find(&hurried(1000, |index, _| every(10, index, 0.02) + every(200, index, 0.5)));
        assert_eq!(patterns(&work), [(10, 9, false, 2.0), (200, 199, false, 50.0)]);
        assert_eq!(period(&work), Some(200));
        assert_eq!(patterns(&find(&hurried(101, |index, _| every(2, index, 0.1)))), [(2, 1, false, 10.0)]);
    }

    #[test]
    fn a_count_that_restarts_with_each_epoch_is_followed() {
        let work = find(&hurried(300, |_, place| every(20, place, 0.1)));
        assert_eq!(patterns(&work), [(20, 19, true, 10.0)]);
        assert_eq!(work[0].share(Some(45)), 2.0 / 45.0);
        assert_eq!(patterns(&find(&hurried(300, |_, place| every(30, place, 0.1)))), [(45, 29, true, 10.0)]);
    }

    #[test]
    fn slow_work_that_was_reached_once_or_twice_is_found() {
        for count in [9, 17] {
            let work = find(&hurried(count, |index, _| every(8, index, 0.8)));
            assert_eq!(patterns(&work), [(8, 7, false, 80.0)]);
        }
    }

    #[test]
    fn trials_show_work_only_where_they_agree() {
        let (logs, quiet) = (hurried(12, |index, _| every(8, index, 0.8)), hurried(12, |_, _| 0.0));
        assert!(has_slow_step(&logs) && !has_slow_step(&quiet));
        assert_eq!(patterns(&find_in_common(&[&logs, &quiet[..4], &logs])), [(8, 7, false, 80.0)]);
        assert_eq!(find_in_common(&[&logs, &quiet]), []);
        assert_eq!(find_in_common(&[&logs, &quiet[..4]]), []);
    }
}
