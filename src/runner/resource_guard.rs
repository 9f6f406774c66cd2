//! Stops a trial before it fills the disk with its output or uses up the machine's memory.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::log;
use crate::platform;
use crate::trial::{Outcome, Status};

const PERIOD: Duration = Duration::from_millis(50);
/// A trial may print this much, and the second figure for each second that it has run.
const PRINTED_BYTES: u64 = 64 << 20;
const PRINTED_BYTES_PER_S: u64 = 1 << 20;
/// With less than this, Linux evicts running programs' code, and stalls long before it kills one.
const RESERVE_BYTES: u64 = 512 << 20;

pub struct ResourceGuard {
    began: Instant,
    looked: Cell<Instant>,
    dropped_bytes: Cell<u64>,
    /// When the trial began.
    available_bytes: Option<u64>,
}

impl ResourceGuard {
    pub fn start() -> Self {
        let (began, available_bytes) = (Instant::now(), platform::available_memory_bytes());
        Self { began, looked: Cell::new(began), dropped_bytes: Cell::new(0), available_bytes }
    }

    /// Keeps the log small, and gives the outcome of a trial that has to be stopped.
    pub fn check(&self, log: &Path) -> Option<Outcome> {
        if self.looked.get().elapsed() < PERIOD {
            return None;
        }
        self.looked.set(Instant::now());
        self.dropped_bytes.set(self.dropped_bytes.get() + log::trim(log));
        check_output(self.dropped_bytes.get(), self.began.elapsed())
            .or_else(|| check_memory(self.available_bytes?, platform::available_memory_bytes()?))
    }
}

fn check_output(printed_bytes: u64, running: Duration) -> Option<Outcome> {
    (printed_bytes > PRINTED_BYTES + PRINTED_BYTES_PER_S * running.as_secs()).then(|| {
        let (printed, seconds) = (ByteSize(printed_bytes), running.as_secs_f64());
        Outcome::failed(
            Status::Crashed,
            format!("stopped after printing {printed} in {seconds:.1} s; make it print less"),
        )
    })
}

/// Stops the trial when available memory falls below 512 MiB and below half of what it was at the start.
fn check_memory(before_bytes: u64, now_bytes: u64) -> Option<Outcome> {
    (now_bytes < RESERVE_BYTES.min(before_bytes / 2)).then(|| {
        let (before, now) = (ByteSize(before_bytes), ByteSize(now_bytes));
        Outcome::failed(
            Status::Oom,
            format!("stopped when the available host memory fell from {before} to {now}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trial_that_takes_the_last_of_the_memory_is_stopped() {
        for (before_mib, now_mib, stopped) in
            [(16_000, 600, false), (16_000, 500, true), (400, 300, false), (400, 150, true)]
        {
            let status = check_memory(before_mib << 20, now_mib << 20).map(|outcome| outcome.status);
            assert_eq!(status, stopped.then_some(Status::Oom), "{before_mib} to {now_mib}");
        }
    }

    #[test]
    fn a_long_run_may_print_much() {
        assert!(check_output(1 << 30, Duration::from_secs(3600)).is_none());
        assert!(check_output(1 << 30, Duration::from_secs(10)).is_some());
    }
}
