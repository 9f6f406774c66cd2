//! Keeps a trial that was stopped from outside from counting against its configuration.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::{interrupt, log};
use crate::known_errors::KnownError;
use crate::trial::{Outcome, OutsideStop, Status};

/// A scheduler signals the processes of a job one by one, so ours may come this long after a trial's.
const SIGNAL_DELAY: Duration = Duration::from_millis(300);
const LAST_LINES: usize = 3;
const TRACEBACK_LINES: usize = 40;

/// Runs `trial` again if it may have been stopped from outside. One that is stopped every time does
/// so itself, or makes a watchdog do so, and has failed. Fails if `autotune` is being stopped too.
pub fn repeat_if_stopped(mut trial: impl FnMut() -> Result<Outcome>) -> Result<Outcome> {
    let mut repeats = 0;
    loop {
        let mut outcome = trial()?;
        if matches!(outcome.status, Status::Crashed | Status::Oom) {
            std::thread::sleep(SIGNAL_DELAY);
            interrupt::check()?;
        }
        let most_repeats = match outcome.outside_stop.take().filter(|_| outcome.status == Status::Crashed) {
            Some(OutsideStop::Likely) => 3,
            Some(OutsideStop::Possible) => 1,
            None => 0,
        };
        if repeats >= most_repeats {
            return Ok(outcome);
        }
        repeats += 1;
    }
}

/// Notes a signal that Python turned into an exception, and that the exit status therefore hides.
pub fn look_for_signs(outcome: &mut Outcome, log: &Path) {
    let message = outcome.message.clone().unwrap_or_default();
    // A process that ended with no word to us has left its last ones in the log.
    let last_words = outcome.outside_stop.map(|_| log::tail(log, LAST_LINES).concat()).unwrap_or_default();
    if KnownError::StopSignal.is_in(&message) || KnownError::StopSignal.is_in(&last_words) {
        outcome.outside_stop = Some(OutsideStop::Likely);
    } else if KnownError::WorkerLeft.is_in(&log::tail(log, TRACEBACK_LINES).concat()) {
        outcome.outside_stop.get_or_insert(OutsideStop::Possible);
    }
}
