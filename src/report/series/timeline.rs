//! A long run as curves over time: rate, phases, memory and the card's clock.

use crate::analysis::endurance::MemoryKind;
use crate::protocol::span::Span;
use crate::trial::timeline::Timeline;

/// Spans are joined into about this many slots, which evens out the loader's waves.
const SLOTS: f64 = 60.0;
pub const PHASES: [&str; 4] =
    ["training", "data wait", "validation and other pauses", "first step and compiling"];

/// Each point is a time in seconds and a value.
pub type Curve = Vec<(f64, f64)>;

#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub from_s: f64,
    pub to_s: f64,
    pub per_s: Option<f64>,
    /// The share of the time in each of [`PHASES`].
    pub shares: [f64; 4],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Curves {
    pub length_s: f64,
    pub slots: Vec<Slot>,
    pub host_bytes: Curve,
    pub gpu_bytes: Curve,
    pub clock_mhz: Curve,
    /// The readings of the clock at which the card was held back.
    pub throttled: Curve,
}

/// `None` for a run with no ordinary step.
pub fn of(timeline: &Timeline) -> Option<Curves> {
    let total = timeline.total();
    total.per_s()?;
    let length_s = total.wall_s();
    let mut spans = timeline.widened(length_s / SLOTS);
    // The last few steps alone would give a wild rate.
    if let [.., before, last] = spans[..]
        && last.wall_s() < length_s / SLOTS
    {
        spans.splice(spans.len() - 2.., [Span::total(&[before, last])]);
    }
    let mut to_s = 0.0;
    let slot = |span: Span| {
        let from_s = to_s;
        to_s += span.wall_s();
        let parts = [span.train_s - span.wait_s, span.wait_s, span.paused_s, span.one_off_s];
        Slot {
            from_s,
            to_s,
            per_s: span.per_s(),
            shares: parts.map(|seconds| seconds.max(0.0) / span.wall_s()),
        }
    };
    let clock = |only_throttled: bool| {
        let loads = timeline.gauges.iter().filter_map(|gauge| Some((gauge.at_s, gauge.gpu?)));
        let loads = loads.filter(|(_, load)| !only_throttled || load.throttle.is_some());
        loads.filter_map(|(at_s, load)| Some((at_s, f64::from(load.clock_mhz?)))).collect()
    };
    Some(Curves {
        length_s,
        slots: spans.into_iter().map(slot).collect(),
        host_bytes: MemoryKind::Host.readings(timeline),
        gpu_bytes: MemoryKind::Gpu.readings(timeline),
        clock_mhz: clock(false),
        throttled: clock(true),
    })
}
