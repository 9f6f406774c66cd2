//! Answers "which trial next?" from the results so far. Nothing here runs a trial or writes the journal.
//!
//! A sweep asks `explore`, `listed`, `simplify` and `confirm`, in that order.

pub mod confirm;
pub mod explore;
pub mod listed;
pub mod simplify;

use super::session::Progress;
use crate::journal::{Ending, Purpose};
use crate::space::{Config, Point};

pub enum Decision {
    Trial(NextTrial),
    /// A trial had a slow step. If that is periodic work, the rates compare only once its period is known.
    FindPeriod,
    /// There is no trial to start now. Holds the reason, if that ends the search.
    Stop(Option<Ending>),
}

pub struct NextTrial {
    pub purpose: Purpose,
    pub point: Point,
    /// The factors on the learning rate and its schedule, which are no axes of the space.
    pub factors: Config,
    /// The trial is dropped rather than use this last part of the budget.
    pub reserve_s: f64,
    /// The trial runs only because a slot would otherwise idle.
    pub spare: bool,
    /// How much is still to come, for the progress bar.
    pub outlook: Option<Progress<'static>>,
}

impl NextTrial {
    pub(super) fn new(purpose: Purpose, point: Point, reserve_s: f64) -> Self {
        Self { purpose, point, factors: Config::new(), reserve_s, spare: false, outlook: None }
    }
}

impl From<Option<NextTrial>> for Decision {
    fn from(trial: Option<NextTrial>) -> Self {
        trial.map_or(Self::Stop(None), Self::Trial)
    }
}
