//! Reads how much the system swaps, and how long programs wait for memory.
//!
//! Page faults are no guide, since the first reading of any mapped file causes them too.

use std::time::Instant;

use crate::platform::proc;
use crate::trial::Usage;

/// A shorter trial is too short to divide by.
const SHORTEST_S: f64 = 0.1;

/// The kernel's counters at one moment.
pub struct Paging {
    at: Instant,
    stalled_us: Option<u64>,
    swapped_pages: Option<u64>,
}

impl Paging {
    pub fn take() -> Self {
        Self { at: Instant::now(), stalled_us: proc::memory_stall_us(), swapped_pages: proc::swapped_pages() }
    }

    /// What has happened between this moment and `later`.
    pub fn until(&self, later: &Self) -> Usage {
        let seconds = (later.at - self.at).as_secs_f64();
        let per_s = |now: Option<u64>, then: Option<u64>| {
            (seconds >= SHORTEST_S).then_some(now?.saturating_sub(then?) as f64 / seconds)
        };
        Usage {
            memory_stall_share: per_s(later.stalled_us, self.stalled_us).map(|us| (us / 1e6).min(1.0)),
            swap_bytes_per_s: per_s(later.swapped_pages, self.swapped_pages)
                .map(|pages| pages * crate::platform::process::page_size() as f64),
            ..Usage::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn counters_become_a_share_and_a_rate() {
        let began = Instant::now();
        let at = |seconds, stalled: u64, pages: u64| Paging {
            at: began + Duration::from_secs(seconds),
            stalled_us: Some(stalled),
            swapped_pages: Some(2 * pages),
        };
        let usage = at(0, 100, 5).until(&at(2, 500_100, 105));
        assert_eq!(usage.memory_stall_share, Some(0.25));
        assert_eq!(usage.swap_bytes_per_s, Some(100.0 * crate::platform::process::page_size() as f64));
    }
}
