//! Strategies that choose the next trial. They do no I/O and read no clock.
//!
//! A proposal is a function of the seed and the history alone, so a resumed sweep goes on as an
//! uninterrupted one would have.

mod anneal;
mod auto;
mod grid;
mod history;
mod random;
pub mod surrogate;
#[cfg(test)]
mod tests;
mod untried;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use history::{History, Observation, Proposal, Seen, StageObservation};

/// Chooses trials.
pub trait Strategy {
    /// The next thing to measure, or `None` when nothing is left that is worth a trial.
    fn propose(&mut self, history: &History) -> Option<Proposal>;
}

/// The strategies that a user can name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StrategyName {
    #[default]
    Auto,
    Grid,
    Random,
    Anneal,
}

impl StrategyName {
    /// Whether a trial is stopped once it is clearly slower than the best. `grid` and `random` measure
    /// every point in full, for the charts.
    pub fn races(self) -> bool {
        matches!(self, Self::Auto | Self::Anneal)
    }

    pub const ALL: [Self; 4] = [Self::Auto, Self::Grid, Self::Random, Self::Anneal];
}

impl fmt::Display for StrategyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Grid => "grid",
            Self::Random => "random",
            Self::Anneal => "anneal",
        })
    }
}

pub fn strategy(name: StrategyName, seed: u64) -> Box<dyn Strategy> {
    match name {
        StrategyName::Grid => Box::new(grid::Grid::new(seed)),
        StrategyName::Random => Box::new(random::Random { seed }),
        StrategyName::Auto => Box::new(auto::Auto { seed }),
        StrategyName::Anneal => Box::new(anneal::Annealing { seed }),
    }
}
