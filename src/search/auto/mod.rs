//! `auto`: Bayesian optimisation, which uses the structure of the job when trials really train.

mod climb;
mod cost;
mod effects;
mod ensemble;
mod forecast;
mod pipeline;
mod priors;
mod risk;
mod table;
mod training;

use super::{History, Proposal};

/// A gain in the log rate that is too small to search for.
const SMALL_GAIN: f64 = 0.03;

pub fn propose(history: &History, seed: u64) -> Option<Proposal> {
    match history.cores {
        Some(cores) => training::propose(history, cores, seed),
        None => table::propose(history, seed).map(Proposal::trial),
    }
}
