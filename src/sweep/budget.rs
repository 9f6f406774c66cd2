//! The time limits and estimates that apply before any trial has been measured.

use std::time::Duration;

use crate::runner::Timeouts;

/// For estimates made before any trial.
pub const GUESSED_TRIAL_S: f64 = 3.0;

pub fn timeouts(total_s: f64, silence_s: f64) -> Timeouts {
    let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    Timeouts { total: duration(total_s), silence: duration(silence_s) }
}

/// With no baseline to go by: a data set can take many minutes to build.
pub fn default_timeouts(timeout_s: Option<f64>) -> Timeouts {
    timeouts(timeout_s.unwrap_or(7200.0), timeout_s.unwrap_or(1800.0))
}
