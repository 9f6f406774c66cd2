//! Adds what the other ranks of a distributed job saw to the outcome of the first.

use crate::protocol::trial::{Finding, Phases, Probe, Step};
use crate::trial::{Outcome, Rank};

/// What one rank other than rank 0 has reported.
#[derive(Default)]
pub struct RankTotals {
    pub steps: Vec<Step>,
    /// Each split of the steps, with the number of steps that had arrived before it.
    pub phases: Vec<(usize, Phases)>,
    pub peak_gpu_bytes: Option<u64>,
    pub allocated_gpu_bytes: Option<u64>,
    pub findings: Vec<Finding>,
}

/// The sum of the phases from step `start` on.
pub fn phases_from(start: usize, phases: &[(usize, Phases)]) -> Option<Phases> {
    phases.iter().filter(|(step, _)| *step >= start).map(|(_, phases)| *phases).reduce(Phases::plus)
}

fn quotient(above: f64, below: f64) -> Option<f64> {
    Some(above / below).filter(|quotient| quotient.is_finite())
}

fn samples(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.samples as f64).sum()
}

fn seconds(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.duration_s).sum()
}

/// Adds the other ranks to rank 0's outcome. Until now, every rank was assumed to take as many samples as
/// rank 0, and this corrects the rate by their real counts.
pub fn combine(mut outcome: Outcome, others: &[&RankTotals], probe: Option<Probe>) -> Outcome {
    outcome.findings.extend(others.iter().flat_map(|other| other.findings.clone()));
    for other in others {
        let usage = &mut outcome.usage;
        usage.peak_gpu_bytes = usage.peak_gpu_bytes.max(other.peak_gpu_bytes);
        usage.allocated_gpu_bytes = usage.allocated_gpu_bytes.max(other.allocated_gpu_bytes);
    }
    let Some(reading) = outcome.reading.clone() else { return outcome };
    let (ranks, timed) = ((others.len() + 1) as f64, reading.steps);
    let rank = |wait_share, phases: Option<Phases>| Rank {
        wait_share,
        sync_share: phases.and_then(|phases| phases.sync_share()),
    };
    outcome.ranks = vec![rank(Some(reading.wait_share), outcome.phases)];
    let (step_s, mut batches, mut pace) = (reading.window_s / timed.len() as f64, 1.0, 1.0f64);
    for other in others {
        // This rank's latest steps are still on their way. Where only loaders run, it may be far behind.
        let end = timed.end.min(other.steps.len());
        let start = if timed.start < end { timed.start } else { end / 2 };
        let (own, first) = (&other.steps[start..end], &outcome.steps[start..end]);
        batches += quotient(ranks * samples(own), samples(first)).unwrap_or(1.0);
        pace = pace.min(quotient(step_s * own.len() as f64, seconds(own)).unwrap_or(1.0));
        let phases = phases_from(timed.start, &other.phases);
        outcome.ranks.push(rank(quotient(own.iter().map(|step| step.wait_s).sum(), seconds(own)), phases));
        outcome.phases = outcome.phases.into_iter().chain(phases).reduce(Phases::plus);
    }
    let batches = if outcome.loader().is_some() { batches / ranks } else { 1.0 };
    // Ranks that train wait for each other, so they share one pace. In a loader probe they do not wait,
    // so the slowest rank's pace is taken.
    let pace = if probe == Some(Probe::Loader) && pace > 0.0 { pace } else { 1.0 };
    outcome.rate = outcome.rate.map(|rate| rate.scaled(batches * pace));
    let longest_wait = outcome.ranks.iter().filter_map(|rank| rank.wait_share).fold(0.0, f64::max);
    if let Some(reading) = &mut outcome.reading {
        (reading.wait_share, reading.window_s) = (longest_wait.min(1.0), reading.window_s / pace);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::trial::{Loader, Ready};
    use crate::stats::Rate;
    use crate::trial::window::Reading;

    fn steps(count: usize, samples: u64, duration_s: f64, wait_s: f64) -> Vec<Step> {
        vec![Step { duration_s, wait_s, samples, ..Step::default() }; count]
    }

    /// Of two ranks, the first of which takes 8 samples in 0.1 s and never waits.
    fn with_second(second: Vec<Step>, probe: Option<Probe>) -> Outcome {
        let first = Outcome {
            rate: Some(Rate::bare(160.0)),
            reading: Some(Reading { steps: 4..12, window_s: 0.8, wait_share: 0.0, restart_s: None }),
            ready: Some(Box::new(Ready {
                loader: Some(Loader::default()),
                other_ranks: 1,
                ..Ready::default()
            })),
            steps: steps(12, 16, 0.1, 0.0),
            ..Outcome::default()
        };
        combine(first, &[&RankTotals { steps: second, ..RankTotals::default() }], probe)
    }

    #[test]
    fn the_rate_counts_the_samples_of_every_rank_and_a_loader_has_the_slowest_pace() {
        for (second, probe, per_s) in [
            (steps(11, 8, 0.1, 0.0), None, 160.0),
            (steps(11, 24, 0.1, 0.0), None, 320.0),
            (steps(3, 8, 0.4, 0.4), Some(Probe::Loader), 40.0),
            (steps(48, 8, 0.025, 0.025), Some(Probe::Loader), 160.0),
            (Vec::new(), None, 160.0),
        ] {
            let rate = with_second(second, probe).rate.unwrap().per_s;
            assert!((rate - per_s).abs() < 1e-6, "{rate} for {per_s}");
        }
    }

    #[test]
    fn gpu_memory_is_that_of_the_fullest_rank() {
        let rank = |reserved, allocated| RankTotals {
            peak_gpu_bytes: Some(reserved),
            allocated_gpu_bytes: Some(allocated),
            ..RankTotals::default()
        };
        let usage = combine(Outcome::default(), &[&rank(9, 4), &rank(7, 6)], None).usage;
        assert_eq!((usage.peak_gpu_bytes, usage.allocated_gpu_bytes), (Some(9), Some(6)));
    }

    #[test]
    fn the_job_waits_for_data_as_long_as_its_slowest_rank() {
        let outcome = with_second(steps(12, 8, 0.125, 0.0625), None);
        let waits: Vec<_> = outcome.ranks.iter().map(|rank| rank.wait_share).collect();
        assert_eq!((waits, outcome.wait_share()), (vec![Some(0.0), Some(0.5)], Some(0.5)));
    }
}
