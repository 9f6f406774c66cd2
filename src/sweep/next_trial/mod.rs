//! Answers "which trial next?" from the results so far. Nothing here runs a trial or writes the journal.

mod confirm;
mod explore;
mod fixes;
mod history;
mod listed;
mod simplify;

pub use self::confirm::finalists;
use self::explore::Explorer;
use super::session::{Progress, Session};
use crate::journal::{Ending, Purpose};
use crate::space::{Point, Space};

/// The sources of trials, in the order in which a sweep uses them.
pub enum Chooser<'a> {
    /// The strategy's proposals, the detected fixes, and now and then the baseline.
    Explore(Box<Explorer<'a>>),
    /// Each value that the user has listed and the strategy has passed over.
    Listed,
    /// Each winner with a change taken back, and the repeats of close calls.
    Simplify,
    /// Rounds of the finalists and the baseline. Holds the rest of the current round, its next trial last.
    Confirm(Vec<NextTrial>),
}

pub enum Choice {
    Trial(NextTrial),
    /// A trial had a slow step. If that is periodic work, the rates compare only once its period is known.
    FindPeriod,
    /// There is no trial to start now. Holds the reason, if that ends the search.
    Stop(Option<Ending>),
}

pub struct NextTrial {
    pub purpose: Purpose,
    pub point: Point,
    /// The trial is dropped rather than use this last part of the budget.
    pub reserve_s: f64,
    /// The trial runs only because a slot would otherwise idle.
    pub spare: bool,
    /// How much is still to come, for the progress bar.
    pub outlook: Option<Progress<'static>>,
}

impl NextTrial {
    fn new(purpose: Purpose, point: Point, reserve_s: f64) -> Self {
        Self { purpose, point, reserve_s, spare: false, outlook: None }
    }
}

impl<'a> Chooser<'a> {
    pub fn explore(space: &'a Space, session: &Session) -> Self {
        Self::Explore(Box::new(Explorer::new(space, session)))
    }

    pub fn next(&mut self, session: &Session) -> Choice {
        match self {
            Self::Explore(explorer) => explorer.next(session),
            Self::Listed => listed::next(session),
            Self::Simplify => simplify::next(session).map_or(Choice::Stop(None), Choice::Trial),
            Self::Confirm(round) => confirm::next(session, round).map_or(Choice::Stop(None), Choice::Trial),
        }
    }
}
