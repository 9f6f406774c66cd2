//! What a journal's trials mean: who may win, who did, and what the user should know.

pub mod compare;
pub mod confirmation;
mod copied_pages;
mod costs;
pub mod diagnosis;
pub mod endurance;
mod failures;
pub mod findings;
pub mod history;
pub mod hopeless;
pub mod hot_lines;
pub mod image_size;
mod job;
mod memory;
mod objection;
pub mod patch;
pub mod proof;
pub mod quality;
pub mod rounding;
pub mod setup;
pub mod simpler;
mod standings;
mod summary;
pub mod untried;
pub mod untried_reason;
mod verdict;
pub mod waste;
pub mod winners;
mod workers;

pub use objection::Objection;
pub use standings::{Entry, Standings};
pub use summary::Summary;
pub use verdict::{Change, Setting, Verdict, Winner};
pub use workers::Workers;
