//! The runs of one configuration with several seeds, as losses at shares of the training.

use crate::journal::Trial;
use crate::policy::quality::{LATE_ENOUGH, RECENT_POINTS, SAME_SAMPLES};
use crate::stats::{interpolate, mean, standard_deviation};
use crate::trial::curve::{Curve, RunEnd};

/// Why a run ended. `None` if it failed.
pub fn run_end(trial: &Trial) -> Option<RunEnd> {
    trial.outcome.curve.as_ref()?.end
}

/// The baseline's first run, with which all others are compared.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub trial: &'a Trial,
    pub curve: &'a Curve,
    pub source: &'a str,
    /// The samples that it has trained on, or up to its last validation if it was stopped.
    pub samples: f64,
}

impl<'a> Reference<'a> {
    /// `None` unless the run has a validation loss, and near its end if it is whole.
    pub fn new(trial: &'a Trial) -> Option<Self> {
        let curve = trial
            .outcome
            .curve
            .as_deref()
            .filter(|it| matches!(it.end, Some(RunEnd::Script | RunEnd::Limit)))?;
        let source = curve.main_source()?;
        let last = curve.of_source(source).last()?.trained_samples;
        let samples = if curve.end == Some(RunEnd::Script) { curve.samples } else { last };
        (last as f64 >= LATE_ENOUGH * samples as f64).then_some(Self {
            trial,
            curve,
            source,
            samples: samples as f64,
        })
    }

    pub fn is_whole(&self) -> bool {
        self.curve.end == Some(RunEnd::Script)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LossPoint {
    /// How much of the training was done.
    pub share: f64,
    pub samples: u64,
    pub seconds: f64,
    pub loss: f64,
}

#[derive(Clone)]
pub struct Run<'a> {
    pub trial: &'a Trial,
    pub points: Vec<LossPoint>,
    pub validated_samples: u64,
    pub image_size: Option<i64>,
}

impl<'a> Run<'a> {
    /// A run that ends by itself is compared at its own end, since the script may stop early.
    pub fn new(trial: &'a Trial, reference: &Reference) -> Self {
        let curve = trial.outcome.curve.as_deref();
        let whole = curve.filter(|curve| reference.is_whole() && curve.end == Some(RunEnd::Script));
        let length = whole.map_or(reference.samples, |curve| curve.samples as f64);
        let mut losses = curve.map(|curve| curve.of_source(reference.source)).unwrap_or_default();
        losses.retain(|it| it.trained_samples as f64 <= (1.0 + SAME_SAMPLES / 2.0) * length);
        let points = losses.iter().map(|it| LossPoint {
            share: it.trained_samples as f64 / length,
            samples: it.trained_samples,
            seconds: it.seconds,
            loss: it.loss,
        });
        let (validated_samples, image_size) =
            losses.last().map_or((0, None), |it| (it.samples, it.image_size));
        Self { trial, points: points.collect(), validated_samples, image_size }
    }

    pub fn end(&self) -> Option<RunEnd> {
        run_end(self.trial)
    }

    pub fn last_share(&self) -> f64 {
        self.points.last().map_or(0.0, |point| point.share)
    }

    /// The run must have a point.
    pub fn at(&self, share: f64, figure: fn(&LossPoint) -> f64) -> f64 {
        interpolate(&self.points.iter().map(|it| (it.share, figure(it))).collect::<Vec<_>>(), share)
    }
}

/// Runs that each have a point. There is at least one.
#[derive(Clone)]
pub struct Seeds<'a>(pub Vec<Run<'a>>);

impl<'a> Seeds<'a> {
    pub fn of(runs: impl IntoIterator<Item = Run<'a>>) -> Option<Self> {
        let runs: Vec<Run> = runs.into_iter().filter(|run| !run.points.is_empty()).collect();
        (!runs.is_empty()).then_some(Self(runs))
    }

    /// Those of its runs whose seed `other` has too.
    pub fn with_seeds_of(&self, other: &Seeds) -> Option<Self> {
        let is_shared = |run: &&Run| other.0.iter().any(|it| it.trial.purpose == run.trial.purpose);
        Self::of(self.0.iter().filter(is_shared).cloned())
    }

    pub fn losses_at(&self, share: f64) -> Vec<f64> {
        self.0.iter().map(|run| run.at(share, |point| point.loss)).collect()
    }

    pub fn loss_at(&self, share: f64) -> f64 {
        mean(&self.losses_at(share)).unwrap_or(f64::NAN)
    }

    /// The mean of the runs, at each point of the first.
    pub fn mean_curve(&self) -> Vec<LossPoint> {
        let average = |point: &LossPoint| {
            let times: Vec<f64> = self.0.iter().map(|run| run.at(point.share, |it| it.seconds)).collect();
            LossPoint { seconds: mean(&times).unwrap_or(0.0), loss: self.loss_at(point.share), ..*point }
        };
        self.0[0].points.iter().map(average).collect()
    }

    pub fn last_share(&self) -> f64 {
        self.0[0].last_share()
    }

    pub fn last_loss(&self) -> f64 {
        self.loss_at(self.last_share())
    }

    /// The time of the first validation at which the mean loss is at most `loss`.
    pub fn time_to_s(&self, loss: f64) -> Option<f64> {
        self.mean_curve().iter().find(|point| point.loss <= loss).map(|point| point.seconds)
    }

    /// The shares of the first run's last `count` points up to `share`, leaving out the first half of the training.
    pub fn recent_shares(&self, share: f64, count: usize) -> Vec<f64> {
        let shares = self.0[0].points.iter().rev().map(|point| point.share);
        let earlier = shares.filter(|&own| own < share && own > share / 2.0);
        [share].into_iter().chain(earlier).take(count).collect()
    }

    /// The deviation of the last loss from seed to seed, with its degrees of freedom. The losses before the last add
    /// to what so few seeds show, but count for less, since neighbours are alike and noise falls with the learning rate.
    pub fn deviation(&self) -> Option<(f64, usize)> {
        let shares = self.recent_shares(self.last_share(), 2 * RECENT_POINTS - 1);
        let (mut squares, mut weights) = (0.0, 0.0);
        for (age, &share) in shares.iter().enumerate() {
            let shrinking = (self.last_loss() / self.loss_at(share)).abs().min(1.0);
            let weight = 1.0 / (1 + age) as f64;
            squares += weight * (shrinking * standard_deviation(&self.losses_at(share))?).powi(2);
            weights += weight;
        }
        Some(((squares / weights).sqrt(), (self.0.len() - 1) * shares.len().div_ceil(2)))
    }
}
