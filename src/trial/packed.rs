//! The stored form of step timings: one short array per step, since a burst can have thousands.

use serde::{Deserialize, Deserializer, Serializer};

use crate::protocol::trial::Step;

/// Duration, wait and pause in microseconds; samples; queued batches; flags.
type Packed = (u64, u64, u64, u64, Option<u32>, u8);

const EPOCH_START: u8 = 1;
const SYNCED: u8 = 2;
const ONE_OFF: u8 = 4;

fn pack(step: &Step) -> Packed {
    let micros = |seconds: f64| (seconds * 1e6).round() as u64;
    let flags = u8::from(step.epoch_start) * EPOCH_START
        + u8::from(step.synced) * SYNCED
        + u8::from(step.one_off) * ONE_OFF;
    (micros(step.duration_s), micros(step.wait_s), micros(step.paused_s), step.samples, step.queued, flags)
}

fn unpack((duration, wait, paused, samples, queued, flags): Packed) -> Step {
    Step {
        duration_s: duration as f64 / 1e6,
        wait_s: wait as f64 / 1e6,
        paused_s: paused as f64 / 1e6,
        samples,
        queued,
        epoch_start: flags & EPOCH_START != 0,
        synced: flags & SYNCED != 0,
        one_off: flags & ONE_OFF != 0,
        ..Step::default()
    }
}

pub fn serialize<S: Serializer>(steps: &[Step], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(steps.iter().map(pack))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Step>, D::Error> {
    Ok(Vec::<Packed>::deserialize(deserializer)?.iter().copied().map(unpack).collect())
}
