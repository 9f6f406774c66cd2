//! What a journal's trials mean: who may win, who did, and what the user should know.

pub mod compare;
pub mod confirmation;
pub mod diagnosis;
pub mod endurance;
mod failures;
mod findings;
mod job;
mod memory;
mod objection;
pub mod setup;
mod standings;
mod summary;
mod verdict;
pub mod winners;

pub use objection::Objection;
pub use standings::{Entry, Standings};
pub use summary::Summary;
pub use verdict::{Change, Verdict, Winner};
