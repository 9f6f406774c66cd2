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

use super::{History, Proposal, Strategy};

/// A gain in the log rate that is too small to search for.
const SMALL_GAIN: f64 = 0.03;

pub struct Auto {
    pub seed: u64,
}

impl Strategy for Auto {
    fn propose(&mut self, history: &History) -> Option<Proposal> {
        match history.cores {
            Some(cores) => training::propose(history, cores, self.seed),
            None => table::propose(history, self.seed).map(Proposal::trial),
        }
    }
}
