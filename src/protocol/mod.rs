//! The messages between `autotune` and the processes that it starts, each one line of JSON.
//!
//! The Python harness has the same messages in its `protocol` package. Both sides are tested against
//! the examples in `tests/fixtures/protocol/`.

pub mod control;
pub mod data_check;
pub mod doctor;
pub mod file_notes;
pub mod inspection;
pub mod patch;
mod probe;
pub mod profile;
pub mod proof;
pub mod quality;
pub mod ranks;
pub mod real_run;
pub mod rounding;
pub mod span;
#[cfg(test)]
mod tests;
pub mod trial;
