//! Follows a trial that runs for a set time, where a burst would stop once its rate is known.

use std::time::Duration;

use super::recorder::Recorder;
use crate::machine::gpu;
use crate::protocol::span::Span;
use crate::protocol::trial::{Device, Step};
use crate::trial::{Outcome, Status};

/// A device is waited for this often, since only then does the worker look at its loss and memory.
const SYNC_EVERY_S: f64 = 5.0;
/// Compiling adds to the set time, up to this much: a job whose shapes change may never be done.
const MOST_ONE_OFF_S: f64 = 900.0;

pub struct Sustained {
    length_s: f64,
    recorder: Option<Recorder>,
    synced_at_s: f64,
}

impl Sustained {
    pub fn new(length: Duration) -> Self {
        Self { length_s: length.as_secs_f64(), recorder: None, synced_at_s: 0.0 }
    }

    pub fn has_begun(&self) -> bool {
        self.recorder.is_some()
    }

    /// Says whether the time is up.
    pub fn take(&mut self, steps: &[Step], pids: &[u32], device: &Device) -> bool {
        let first = !self.has_begun();
        let mut spans =
            steps.iter().enumerate().map(|(index, step)| Span::of_step(step, first && index == 0));
        let recorder = self.recorder.get_or_insert_with(|| {
            let card = gpu::sensor(device, pids.first().copied());
            Recorder::start(pids.to_vec(), spans.next().unwrap_or_default(), card, device.memory_bytes)
        });
        spans.for_each(|span| recorder.add(span));
        let total = recorder.total();
        total.wall_s() - total.one_off_s.min(MOST_ONE_OFF_S) >= self.length_s
    }

    /// True once in each period.
    pub fn is_due_to_sync(&mut self) -> bool {
        let train_s = self.recorder.as_ref().map_or(0.0, |recorder| recorder.total().train_s);
        let due = train_s >= self.synced_at_s + SYNC_EVERY_S.min(self.length_s / 4.0);
        if due {
            self.synced_at_s = train_s;
        }
        due
    }

    /// Adds the timeline to the trial's outcome, and its rate unless the trial has failed.
    pub fn close(self, outcome: Outcome) -> Outcome {
        let timeline = self.recorder.map(|recorder| Box::new(recorder.timeline()));
        let rate = timeline.as_ref().and_then(|timeline| timeline.rate());
        match rate {
            _ if outcome.status.has_failed() => Outcome { timeline, ..outcome },
            Some(_) => Outcome { rate, timeline, ..outcome },
            None => {
                let message =
                    Some("it made no ordinary step, only a first one and those that compile".into());
                Outcome { status: Status::Timeout, message, timeline, ..outcome }
            }
        }
    }
}
