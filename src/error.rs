//! The errors that callers tell apart. Any other error means that the command could not finish.

use thiserror::Error;

/// Something that the user gave is wrong. The message names the cause and the fix.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// The user asked the program to stop.
#[derive(Debug, Error)]
#[error("interrupted; after a sweep, repeat the command to resume it")]
pub struct Interrupted;

/// The budget ran out during a trial, which says nothing about its configuration.
#[derive(Debug, Error)]
#[error("the budget ran out before the baseline was measured; give a larger --budget")]
pub struct OutOfTime;

/// Turns [`OutOfTime`] into `None`.
pub fn unless_out_of_time<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if error.is::<OutOfTime>() => Ok(None),
        result => result.map(Some),
    }
}

/// Builds a [`BadInput`] from format arguments.
macro_rules! bad_input {
    ($($argument:tt)*) => {
        anyhow::Error::new($crate::error::BadInput(format!($($argument)*)))
    };
}
pub(crate) use bad_input;
