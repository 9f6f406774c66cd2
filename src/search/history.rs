//! What a strategy knows, and what it may ask for.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::space::{Point, Space, Stage};

/// What a trial showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    /// `noise` is the standard error of the rate's logarithm within the burst: 0 for a recorded
    /// table, and large for a burst that was cut short.
    Rate { per_s: f64, noise: f64 },
    /// The trial ran out of memory, or went over a memory limit.
    OutOfMemory,
    /// The trial failed in another way, or may not win.
    Failed,
}

/// A finished trial of the whole pipeline.
#[derive(Clone, Debug)]
pub struct Observation {
    pub point: Point,
    pub seen: Seen,
    /// The trial's wall time with compilation, but without a launch that later trials share; 0 for a recorded
    /// table.
    pub cost_s: f64,
    /// The share of training time spent waiting for batches.
    pub wait_share: Option<f64>,
    /// The average number of cores that the trial kept busy.
    pub busy_cores: Option<f64>,
}

impl Observation {
    /// The logarithm of the rate, if the trial measured a usable one.
    pub fn log_rate(&self) -> Option<f64> {
        match self.seen {
            Seen::Rate { per_s, .. } => Some(per_s.ln()).filter(|log| log.is_finite()),
            Seen::OutOfMemory | Seen::Failed => None,
        }
    }

    /// The standard error of [`Self::log_rate`]. One that could not be worked out counts as large.
    pub fn noise(&self) -> f64 {
        match self.seen {
            Seen::Rate { noise, .. } if noise < 1.0 => noise.max(0.0),
            _ => 1.0,
        }
    }
}

/// A finished trial of one half of the pipeline.
#[derive(Clone, Debug)]
pub struct StageObservation {
    pub stage: Stage,
    pub result: Observation,
}

/// Everything that a strategy may use.
#[derive(Clone, Debug)]
pub struct History<'a> {
    pub space: &'a Space,
    /// The trials in order, each point once. The sweep measures the baseline first.
    pub observations: Vec<Observation>,
    pub probes: Vec<StageObservation>,
    /// What other slots are running now. None of it is proposed again.
    pub pending: Vec<Proposal>,
    /// The slot would otherwise idle until one of those ends, so a short trial costs nothing.
    pub spare: bool,
    /// Knob values that fail whatever the rest is, as `(axis, level)`. Never proposed.
    pub barred: BTreeSet<(usize, usize)>,
    /// The usable cores when trials really train, and can be probed; `None` for a recorded table.
    pub cores: Option<usize>,
    /// Whether the model trains on a GPU, which changes what each knob is expected to give.
    pub gpu: bool,
    /// Each new combination of values on these axes needs a launch, which takes `launch_s`.
    pub launch_axes: Vec<usize>,
    pub launch_s: f64,
    /// What the user's limits leave for the search, where they set them.
    pub trials_left: Option<usize>,
    pub seconds_left: Option<f64>,
}

impl<'a> History<'a> {
    /// A search of `space` with no trials so far, and nothing known about the machine or the budget.
    pub fn empty(space: &'a Space) -> Self {
        Self {
            space,
            observations: Vec::new(),
            probes: Vec::new(),
            pending: Vec::new(),
            spare: false,
            barred: BTreeSet::new(),
            cores: None,
            gpu: false,
            launch_axes: Vec::new(),
            launch_s: 0.0,
            trials_left: None,
            seconds_left: None,
        }
    }

    /// The points whose trials are running.
    pub(super) fn running(&self) -> impl Iterator<Item = &Point> {
        self.pending.iter().filter(|pending| pending.probe.is_none()).map(|pending| &pending.point)
    }

    /// What tells one launch from another.
    pub(super) fn launch_of(&self, point: &Point) -> Vec<usize> {
        self.launch_axes.iter().map(|&axis| point.0[axis]).collect()
    }

    /// A generator that differs from trial to trial and is the same after a resume.
    pub(super) fn rng(&self, seed: u64) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream((self.observations.len() + self.running().count()) as u64);
        rng
    }
}

/// The next thing to measure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// For a full trial: a point of the space that has not been tried.
    pub point: Point,
    /// Measure one half alone. Probes do not count against the number of trials.
    pub probe: Option<Stage>,
}

impl Proposal {
    pub fn trial(point: Point) -> Self {
        Self { point, probe: None }
    }
}
