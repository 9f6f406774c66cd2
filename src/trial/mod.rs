//! What a trial is asked to do, what it reports, and how its timings become a rate.
//!
//! - A *trial* runs one configuration. A *burst* is a trial that stops as soon as its rate is known.
//! - A *probe* is a burst of only one part of the job, such as the loader.
//! - A *wave* is the number of steps after which the pattern of waiting for batches repeats. With four
//!   workers, batches tend to arrive four at a time, so only whole waves are timed.
//! - A *one-off* step does something that a long run does only once, such as compiling.
//! - *Periodic work* is what the loop does every N steps, such as logging. Validation is not part of it.

pub mod curve;
pub mod meter;
mod outcome;
mod packed;
pub mod periodic;
pub mod rounds;
pub mod timeline;
mod typical;
mod warmup;
pub mod window;

pub use outcome::{Outcome, Rank, Status, Usage};
