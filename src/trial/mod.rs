//! What a trial is asked to do, what it reports, and how its timings become a rate.

pub mod meter;
mod outcome;
mod packed;
pub mod timeline;
mod warmup;
pub mod window;

pub use outcome::{Outcome, Rank, Status, Usage};
