//! The finding about a distributed job: one rank that the others wait for.

use super::finding;
use super::input::FindingInput;
use crate::analysis::diagnosis::straggler::{self, Straggler};
use crate::figures::percent;
use crate::protocol::trial::Finding;

pub fn straggler(input: &FindingInput) -> Option<Finding> {
    loading(input).or_else(|| working(input)).map(|message| finding("straggler", message))
}

fn loading(input: &FindingInput) -> Option<String> {
    let Straggler { rank, own, usual } = straggler::by_data_wait(input.baseline()?)?;
    Some(format!(
        "Rank {rank} waits for its batches {} of the time and the other ranks {}, so they wait for it in every step. \
         Give it as many cores and as fast a disk as the others, and samples that cost no more to load.",
        percent(own),
        percent(usual)
    ))
}

/// Names a rank that lags in two probes. In a single launch, a rank may just have had the busier core.
fn working(input: &FindingInput) -> Option<String> {
    let [.., Some(earlier), Some(Straggler { rank, own, usual })] =
        straggler::by_compute_time(input.record)[..]
    else {
        return None;
    };
    (earlier.rank == rank).then(|| {
        format!(
            "Rank {rank} works for {} of a step and the other ranks for {}, after which they wait for it. Look for \
             logging or saving that only it does, larger batches, or a slower or shared device.",
            percent(own),
            percent(usual)
        )
    })
}
