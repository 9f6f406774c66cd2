//! The searched configurations, each with its result and any reason why it may not win.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::failures::{Failures, Level};
use super::job::Costs;
use super::memory::MemoryBudget;
use super::objection::{self, Objection};
use crate::journal::{Phase, Record, RunLength, Trial};
use crate::space::{Point, Space, Value, knob};
use crate::stats::Rate;
use crate::trial::{Outcome, Status};

/// One configuration, by its first full trial and any that repeated it before confirmation.
#[derive(Clone, Debug)]
pub struct Entry {
    pub point: Point,
    pub trial: Arc<Trial>,
    pub objection: Option<Objection>,
    /// The rates of its trials.
    rates: Vec<Rate>,
}

impl Entry {
    pub fn outcome(&self) -> &Outcome {
        &self.trial.outcome
    }

    pub fn rate(&self) -> Option<Rate> {
        Rate::pooled(&self.rates)
    }
}

#[derive(Clone, Debug)]
pub struct Standings {
    pub space: Space,
    entries: Vec<Entry>,
    index: BTreeMap<Point, usize>,
    /// The baseline's early losses, unless it duplicates samples and so is no reference.
    reference_losses: Vec<f64>,
    /// By compile mode, the longest seen: a real run may find the compiler's cache cold.
    compile_s: BTreeMap<Option<Value>, f64>,
    /// Not kept for a recorded table, whose failures have no cause to compare.
    failures: Option<Failures>,
    memory: MemoryBudget,
    job: Option<RunLength>,
}

impl Standings {
    pub fn new(record: &Record) -> Self {
        let plan = &record.plan;
        let mut standings = Self {
            space: plan.space(),
            entries: Vec::new(),
            index: BTreeMap::new(),
            reference_losses: Vec::new(),
            compile_s: BTreeMap::new(),
            failures: (!plan.is_replay()).then(Failures::default),
            memory: MemoryBudget::new(&plan.limits, &record.environment, &plan.workload),
            job: plan.job,
        };
        // The others are judged against the baseline, which a changed plan may have measured late.
        let (baseline, others): (Vec<_>, Vec<_>) =
            record.trials.iter().partition(|trial| trial.config == plan.baseline);
        for trial in baseline.into_iter().chain(others) {
            standings.add(trial);
        }
        standings
    }

    /// Takes in a trial, if it is a full one of a point of the space from before confirmation.
    pub fn add(&mut self, trial: &Arc<Trial>) {
        let searched = trial.probe.is_none() && !matches!(trial.phase, Phase::Confirm | Phase::Verify);
        let Some(point) = self.space.point(&trial.config).filter(|_| searched) else { return };
        let outcome = &trial.outcome;
        if let Some(&known) = self.index.get(&point) {
            let rates = &mut self.entries[known].rates;
            rates.extend(outcome.rate.filter(|_| !rates.is_empty()));
            return;
        }
        let duplicates = objection::duplicates(outcome);
        if point == *self.space.baseline() && duplicates.is_none() {
            self.reference_losses.clone_from(&outcome.losses);
        }
        if point == *self.space.baseline() && outcome.rate.is_some() {
            self.memory.note_baseline(outcome);
        }
        let departs = || {
            objection::departure(&outcome.losses, &self.reference_losses)
                .filter(|_| self.space.keeps_recipe(&point))
        };
        let objection = duplicates
            .or_else(departs)
            .or_else(|| self.over_limit(outcome, outcome))
            .filter(|_| outcome.rate.is_some());
        let longest = self.compile_s.entry(trial.config.get(knob::COMPILE).cloned()).or_default();
        *longest = longest.max(outcome.compile_s().unwrap_or(0.0));
        if let Some(failures) = &mut self.failures {
            failures.add(&point, outcome);
        }
        self.index.insert(point.clone(), self.entries.len());
        self.entries.push(Entry {
            point,
            trial: Arc::clone(trial),
            objection,
            rates: outcome.rate.into_iter().collect(),
        });
    }

    /// The baseline first, then in the order of the search.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn get(&self, point: &Point) -> Option<&Entry> {
        self.index.get(point).map(|&index| &self.entries[index])
    }

    pub fn baseline(&self) -> Option<&Entry> {
        self.get(self.space.baseline())
    }

    /// Whether a run needs more memory than a winner may. `burst` is the search's trial of it.
    pub fn over_limit(&self, run: &Outcome, burst: &Outcome) -> Option<Objection> {
        self.memory.exceeded_by(run, burst)
    }

    /// The knob values that keep failing, each with the failure's message.
    pub fn barred(&self) -> BTreeMap<Level, &str> {
        self.failures.as_ref().map(|failures| failures.barred(self.space.baseline())).unwrap_or_default()
    }

    /// What entries are ranked by: the rate, over the whole job with its compilation if there is
    /// a `[job]`. `None` for an entry that may not win.
    pub fn score(&self, entry: &Entry) -> Option<Rate> {
        let may_win = entry.outcome().status == Status::Ok && entry.objection.is_none();
        self.job_rate(entry).filter(|_| may_win)
    }

    /// The same for any entry that has a rate.
    pub fn job_rate(&self, entry: &Entry) -> Option<Rate> {
        let rate = entry.rate()?;
        let training_share =
            |(job, costs): (RunLength, Costs)| job.epochs * costs.epoch_s / costs.total_s(job.epochs);
        Some(rate.scaled(self.job.zip(self.costs(entry, rate.per_s)).map_or(1.0, training_share)))
    }

    /// `None` when the length of an epoch is unknown.
    pub(super) fn costs(&self, entry: &Entry, per_s: f64) -> Option<Costs> {
        let samples = entry.outcome().loader()?.samples_per_epoch.filter(|&samples| samples > 0)?;
        let compile_s =
            self.compile_s.get(&entry.trial.config.get(knob::COMPILE).cloned()).copied().unwrap_or(0.0);
        Some(Costs { epoch_s: samples as f64 / per_s, compile_s })
    }

    /// The entry with the highest score among the points that `admits` accepts.
    pub fn leader(&self, admits: impl Fn(&Point) -> bool) -> Option<(&Entry, Rate)> {
        let scored = self
            .entries
            .iter()
            .filter(|entry| admits(&entry.point))
            .filter_map(|entry| Some((entry, self.score(entry)?)));
        scored.reduce(|best, next| if next.1.per_s > best.1.per_s { next } else { best })
    }
}
