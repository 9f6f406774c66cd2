//! Each trial's rate against what it cost, in memory or in search time, with the front of the best.

use super::Landscape;
use crate::analysis::Entry;

/// A cost and a rate.
pub type Dot = (f64, f64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    GpuBytes,
    HostBytes,
    ElapsedSeconds,
    /// The cost in a recorded table, whose trials take no time.
    Trials,
}

/// Rate against cost, for the trials with the baseline's work per sample. Other rates do not compare.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    pub cost: Cost,
    pub dots: Vec<Dot>,
    /// The trials that may win and that no cheaper one matches, by rising cost.
    pub front: Vec<Dot>,
    /// The cost of each trial that failed, where it is known.
    pub failures: Vec<f64>,
    pub baseline: Option<Dot>,
    pub best: Option<Dot>,
    /// The trials that do other work per sample.
    pub left_out: usize,
}

impl Cost {
    fn of(self, entry: &Entry) -> Option<f64> {
        let usage = entry.outcome().usage;
        match self {
            Self::GpuBytes => usage.peak_gpu_bytes.map(|bytes| bytes as f64),
            Self::HostBytes => usage.peak_host_bytes.map(|bytes| bytes as f64),
            Self::ElapsedSeconds => Some(entry.trial.elapsed_s),
            Self::Trials => Some(entry.trial.id as f64 + 1.0),
        }
    }
}

/// Against the GPU's memory if it was measured, else the host's.
pub fn memory(landscape: &Landscape) -> Option<Scatter> {
    scatter(landscape, Cost::GpuBytes).or_else(|| scatter(landscape, Cost::HostBytes))
}

pub fn progress(landscape: &Landscape) -> Option<Scatter> {
    scatter(
        landscape,
        if landscape.report.record.plan.is_replay() { Cost::Trials } else { Cost::ElapsedSeconds },
    )
}

/// `None` with fewer than two dots, which show nothing.
fn scatter(landscape: &Landscape, cost: Cost) -> Option<Scatter> {
    let standings = &landscape.report.standings;
    let (shown, others): (Vec<&Entry>, Vec<&Entry>) = standings
        .entries()
        .iter()
        .partition(|entry| standings.space.same_work(&entry.point, standings.space.baseline()));
    let dot = |entry: &Entry| Some((cost.of(entry)?, entry.rate()?.per_s));
    let mut front: Vec<Dot> = shown
        .iter()
        .filter(|entry| standings.score(entry).is_some())
        .filter_map(|entry| dot(entry))
        .collect();
    front.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
    front.dedup_by(|next, kept| next.1 <= kept.1);
    let dots: Vec<Dot> = shown.iter().filter_map(|entry| dot(entry)).collect();
    let failed = shown.iter().filter(|entry| entry.outcome().status.has_failed());
    (dots.len() > 1).then(|| Scatter {
        cost,
        dots,
        front,
        failures: failed.filter_map(|entry| cost.of(entry)).collect(),
        baseline: standings.baseline().and_then(dot),
        best: standings.get(&landscape.best).and_then(dot),
        left_out: others.len(),
    })
}
