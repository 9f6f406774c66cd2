//! The searched configurations, each with its result and any reason why it may not win.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::copied_pages;
use super::costs::{Costs, Filling};
use super::failures::Failures;
use super::job::Job;
use super::memory::MemoryBudget;
use super::objection::{self, Objection};
use super::rounding;
use super::workers::Workers;
use crate::journal::{Purpose, Record, Trial};
use crate::policy::ranking::USUAL_EPOCHS;
use crate::protocol::data_check::{Cache, DataCheck};
use crate::protocol::inspection::CopiedPages;
use crate::protocol::trial::{Finding, Probe, ScriptOptions};
use crate::space::{Config, Effect, Level, Point, Space, Value, knob};
use crate::stats::Rate;
use crate::trial::periodic::PeriodicWork;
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

    /// The standard deviation of that rate's logarithm.
    pub fn noise(&self) -> f64 {
        self.rates.iter().map(|rate| rate.run_noise().powi(-2)).sum::<f64>().powf(-0.5)
    }
}

#[derive(Clone, Debug)]
pub struct Standings {
    pub space: Space,
    /// Every rate here holds its true share of this work.
    pub periodic: Vec<PeriodicWork>,
    entries: Vec<Entry>,
    index: BTreeMap<Point, usize>,
    /// The baseline's early losses, unless it duplicates samples and so is no reference.
    reference_losses: Vec<f64>,
    /// The longest compilation of each mode, since a real run may find the compiler's cache cold.
    compile_s: BTreeMap<Option<Value>, f64>,
    /// `None` for a recorded table, whose failures have no cause to compare.
    failures: Option<Failures>,
    memory: MemoryBudget,
    /// `None` until the baseline has been measured.
    pub job: Option<Job>,
    /// The data check, with the workers of the trial that made it.
    data_check: Option<(Workers, DataCheck)>,
    /// The rate while the data set's cache is being filled.
    first_epoch_per_s: Option<f64>,
    fillings: Vec<Filling>,
    copied_pages: Option<CopiedPages>,
    pub(super) is_script: bool,
    /// The search runs two configurations again while it cannot tell them apart.
    pub(super) repeats_close_calls: bool,
}

impl Standings {
    pub fn new(record: &Record) -> Self {
        let (plan, space) = (&record.plan, rounding::space(record));
        let mut ranked = record.trials.iter().filter(|trial| trial.purpose.is_ranked());
        let baseline = ranked.find(|trial| space.point(&trial.config).as_ref() == Some(space.baseline()));
        let (inspected, cores) = (record.inspected(), record.environment.machine.cores);
        let mut standings = Self {
            space,
            periodic: record.periodic_work(),
            entries: Vec::new(),
            index: BTreeMap::new(),
            reference_losses: Vec::new(),
            compile_s: BTreeMap::new(),
            failures: (!plan.is_replay()).then(Failures::default),
            memory: MemoryBudget::new(&plan.limits, &record.environment, &plan.workload),
            job: baseline.map(|trial| Job::new(record, &trial.outcome)),
            data_check: None,
            first_epoch_per_s: None,
            fillings: inspected.map(|it| Filling::all(it, cores)).unwrap_or_default(),
            copied_pages: inspected.and_then(|it| it.inspection.as_ref()?.copied_pages.clone()),
            is_script: plan.workload.is_script(),
            repeats_close_calls: plan.search.strategy.races(),
        };
        // The others are judged against the baseline, which a changed plan may have measured late.
        let (baseline, others): (Vec<_>, Vec<_>) =
            record.trials.iter().partition(|trial| trial.config == plan.baseline);
        for trial in baseline.into_iter().chain(others) {
            standings.add(trial);
        }
        standings
    }

    /// Takes in the latest trial of `record`. Starts over if that changes how the others are judged.
    pub fn update(&mut self, record: &Record, trial: &Arc<Trial>) {
        if self.job.is_some() && record.periodic_work() == self.periodic && trial.outcome.rounding.is_empty()
        {
            self.add(trial);
        } else {
            *self = Self::new(record);
        }
    }

    fn add(&mut self, trial: &Arc<Trial>) {
        if let Some(check) = trial.outcome.data_check.as_deref().filter(|_| trial.purpose != Purpose::Verify)
        {
            self.data_check.get_or_insert_with(|| (Workers::of(&trial.outcome), check.clone()));
        }
        if trial.purpose == Purpose::Probe(Probe::FirstEpoch) {
            self.first_epoch_per_s = trial.outcome.rate_with(&self.periodic).map(|rate| rate.per_s);
        }
        let Some(point) = self.space.point(&trial.config).filter(|_| trial.purpose.is_ranked()) else {
            return;
        };
        let (outcome, rate) = (&trial.outcome, trial.outcome.rate_with(&self.periodic));
        if let Some(&known) = self.index.get(&point) {
            let rates = &mut self.entries[known].rates;
            rates.extend(rate.filter(|_| !rates.is_empty()));
            return;
        }
        let duplicates = objection::duplicates(outcome);
        if point == *self.space.baseline() && duplicates.is_none() {
            self.reference_losses.clone_from(&outcome.losses);
        }
        if point == *self.space.baseline() && outcome.rate.is_some() {
            self.memory.note_baseline(&self.at_its_largest(trial));
        }
        let departs = || {
            objection::departure(&outcome.losses, &self.reference_losses)
                .filter(|_| self.space.keeps_recipe(&point))
        };
        let objection = duplicates
            .or_else(|| self.other_data(Workers::of(outcome)))
            .or_else(|| self.is_uncounted(&point, outcome).then_some(Objection::SamplesUnknown))
            .or_else(departs)
            .or_else(|| {
                let largest = self.at_its_largest(trial);
                self.over_limit(&largest, &largest)
            })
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
            rates: rate.into_iter().collect(),
        });
    }

    /// The baseline first, then in the order of the search.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn get(&self, point: &Point) -> Option<&Entry> {
        self.index.get(point).map(|&index| &self.entries[index])
    }

    pub fn of_config(&self, config: &Config) -> Option<&Entry> {
        self.get(&self.space.point(config)?)
    }

    pub fn baseline(&self) -> Option<&Entry> {
        self.get(self.space.baseline())
    }

    /// Whether a run needs more memory than a winner may. `burst` is the search's trial of it.
    pub fn over_limit(&self, run: &Outcome, burst: &Outcome) -> Option<Objection> {
        self.memory.exceeded_by(run, burst)
    }

    pub(super) fn share_of_gpu_memory(&self, outcome: &Outcome) -> Option<f64> {
        self.memory.share_of_gpu(outcome)
    }

    /// Whether a side of the proof needs too much memory. It may need whatever the `original` side does.
    pub(super) fn over_limit_of(&self, side: &Outcome, original: &Outcome) -> Option<Objection> {
        let mut memory = self.memory.clone();
        memory.note_baseline(original);
        memory.exceeded_by(side, side)
    }

    /// A burst fills only a little of the memory that a first epoch does, and its workers copy few pages.
    fn at_its_largest<'a>(&self, trial: &'a Trial) -> Cow<'a, Outcome> {
        let mut outcome = Cow::Borrowed(&trial.outcome);
        let later_bytes =
            self.fillings(trial).map(|it| it.bytes).sum::<u64>() + self.copied_bytes(&trial.outcome);
        if later_bytes > 0 {
            outcome.to_mut().usage.peak_host_bytes.iter_mut().for_each(|bytes| *bytes += later_bytes);
        }
        outcome
    }

    fn copied_bytes(&self, trial: &Outcome) -> u64 {
        self.copied_pages
            .as_ref()
            .map_or(0, |pages| copied_pages::bytes(pages, trial, self.job_epochs().unwrap_or(USUAL_EPOCHS)))
    }

    pub(super) fn copied_pages_finding(&self) -> Option<Finding> {
        let most_bytes = self.entries.iter().map(|entry| self.copied_bytes(entry.outcome())).max()?;
        copied_pages::finding(self.copied_pages.as_ref()?, most_bytes)
    }

    /// The cache that trials have to find filled, as the job's later epochs will.
    pub fn cache(&self) -> Option<Cache> {
        let (workers, check) = self.data_check.as_ref().filter(|_| self.first_epoch_per_s.is_some())?;
        workers.lasting_cache(check)
    }

    /// The options with which a trial finds that cache as full as the job's later epochs will.
    pub fn with_cache_filled(&self) -> ScriptOptions {
        let cache_hits = self.cache().and(self.data_check.as_ref()).and_then(|(_, check)| check.cache_hits);
        ScriptOptions { cache: self.cache(), cache_hits, ..ScriptOptions::default() }
    }

    pub(super) fn other_data(&self, workers: Workers) -> Option<Objection> {
        let (own, check) = self.data_check.as_ref()?;
        own.obstacle(workers, check).map(|hazard| Objection::OtherData(hazard.kind))
    }

    pub(super) fn is_uncounted(&self, point: &Point, outcome: &Outcome) -> bool {
        let baseline = self.baseline().map_or(outcome, Entry::outcome);
        let in_steps = |outcome: &Outcome| outcome.ready.is_some() && !outcome.counts_samples();
        let mut changed = self.space.differences(point, self.space.baseline());
        let resized = changed.any(|axis| axis.effect == Effect::Batch);
        self.is_script && resized && (in_steps(outcome) || in_steps(baseline))
    }

    /// The knob values that keep failing, each with the failure's message.
    pub fn barred(&self) -> BTreeMap<Level, &str> {
        self.failures.as_ref().map(|failures| failures.barred(self.space.baseline())).unwrap_or_default()
    }

    /// What entries are ranked by: the rate, over the whole job with its compilation if its length
    /// is known. `None` for an entry that may not win.
    pub fn score(&self, entry: &Entry) -> Option<Rate> {
        let may_win = entry.outcome().status == Status::Ok && entry.objection.is_none();
        let rate = entry.rate().filter(|_| may_win)?;
        let costs = self.costs(entry, rate.per_s);
        let epoch_s = entry.outcome().samples_per_epoch().map(|samples| samples * costs.sample_s);
        let of_usual_job = || Some(1.0 / (1.0 + self.filling_s(entry) / (USUAL_EPOCHS * epoch_s?)));
        let training_share = self.job.and_then(|job| job.steps_share(costs)).or_else(of_usual_job);
        Some(rate.scaled(training_share.unwrap_or(1.0)))
    }

    fn fillings(&self, trial: &Trial) -> impl Iterator<Item = &Filling> {
        self.fillings.iter().filter(|filling| filling.is_paid_by(&trial.config))
    }

    fn filling_s(&self, entry: &Entry) -> f64 {
        self.fillings(&entry.trial).map(|filling| filling.seconds(entry.outcome())).sum()
    }

    pub fn job_epochs(&self) -> Option<f64> {
        self.job?.epochs()
    }

    pub fn most_job_samples(&self) -> Option<f64> {
        self.job?.most_samples
    }

    pub fn job_samples(&self) -> Option<f64> {
        self.job?.samples
    }

    pub(super) fn costs(&self, entry: &Entry, per_s: f64) -> Costs {
        let compile_s =
            self.compile_s.get(&entry.trial.config.get(knob::COMPILE).cloned()).copied().unwrap_or(0.0);
        let (outcome, check) = (entry.outcome(), self.data_check.as_ref());
        let is_warm = check.is_some_and(|(_, check)| Workers::of(outcome).lasting_cache(check).is_some());
        let cold = self.first_epoch_per_s.filter(|_| is_warm).zip(outcome.samples_per_epoch());
        let fill_s = cold.map_or(0.0, |(cold_per_s, samples)| samples * (1.0 / cold_per_s - 1.0 / per_s));
        let start_s = outcome.first_wave_extra_s().filter(|_| Workers::of(outcome).is_persistent());
        let first_epoch_s = fill_s.max(0.0) + self.filling_s(entry) + start_s.unwrap_or(0.0);
        Costs { sample_s: 1.0 / per_s, compile_s, first_epoch_s }
    }

    /// The entry with the highest score among those with the baseline's recipe.
    pub fn same_recipe_leader(&self) -> Option<(&Entry, Rate)> {
        self.leader(|point| self.space.keeps_recipe(point))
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
