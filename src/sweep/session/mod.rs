//! The state of one run of the command. A trial is journalled here before anyone sees it.

mod request;
mod running;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::running::RunningTrial;
use super::budget::{Budget, TimeLeft, default_timeouts};
use super::plan::given_baseline;
use super::{Executor, plain_request, resume};
use crate::analysis::{Standings, image_size};
use crate::journal::{Event, Journal, Purpose, Record, Trial, folder, resolved, staleness};
use crate::runner::Request;
use crate::search::StrategyName;
use crate::space::{Config, Space, knob};
use crate::spec::Spec;
use crate::trial::Outcome;
use crate::trial::meter::Effort;

/// Less time than this after the latest event is not worth an event.
const UNRECORDED_S: f64 = 0.5;

/// What the sweep tells whoever shows it.
pub enum Progress<'a> {
    /// A line about the slots.
    News(&'a str),
    Started {
        record: &'a Record,
        points: u128,
    },
    Running {
        purpose: Purpose,
        changes: Config,
        compiles: bool,
        /// When the trial will be given up.
        limit: Option<Duration>,
    },
    /// The baseline has shown how long the rest of the sweep is likely to take.
    Expected(TimeLeft),
    /// `best_per_s` is the best rate so far at the baseline's work per sample.
    Finished {
        trial: &'a Trial,
        changes: Config,
        best_per_s: Option<f64>,
    },
    /// `settings` are those that were given to the validation loader.
    Validated {
        outcome: &'a Outcome,
        settings: Config,
    },
    /// Configurations tried out of the most that will be, and the estimated time left.
    Outlook {
        tried: usize,
        total: Option<usize>,
        left_s: Option<f64>,
    },
}

pub struct Session<'a> {
    /// Unlike the standings' space, this knows which rows a recorded table has.
    pub space: Space,
    pub record: Record,
    pub standings: Standings,
    pub running: Vec<RunningTrial>,
    /// The knobs whose values the user has listed.
    pub listed_knobs: Vec<String>,
    /// The launches of trials that were not kept, which are counted with the next trial.
    uncounted_launches: u32,
    has_run_trials: bool,
    pub executor: Executor,
    out: &'a Path,
    journal: &'a mut Journal,
    /// The running time of earlier runs of the command.
    spent_s: f64,
    /// The sweep had finished, so the time of these trials is no part of its own.
    is_reopened: bool,
    pub observer: &'a mut dyn FnMut(Progress),
}

pub fn log_path(out: &Path, trial: usize) -> Result<PathBuf> {
    let logs = out.join(folder::LOGS);
    std::fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    Ok(std::path::absolute(folder::trial_log(out, trial))?)
}

impl<'a> Session<'a> {
    /// Surveys the workload, plans the sweep and journals the plan. A script is surveyed by running it, which
    /// also gives the baseline's outcome, unless the plan then has another baseline.
    pub fn start(
        spec: &Spec,
        mut executor: Executor,
        out: &'a Path,
        journal: &'a mut Journal,
        found: Option<Record>,
        observer: &'a mut dyn FnMut(Progress),
    ) -> Result<(Self, Option<Outcome>)> {
        let is_diagnosis = found.as_ref().is_some_and(|record| record.diagnosis_only);
        let found = match found.map(|record| resume::check_workload(record, spec, out)).transpose() {
            Err(_) if is_diagnosis => return Self::start_over(spec, executor, out, journal, observer),
            found => found?,
        };
        let resumed = found.as_ref().filter(|record| !record.trials.is_empty());
        let log = log_path(out, resumed.map_or(0, |record| record.trials.len()))?;
        let changes = Config::new();
        observer(Progress::Running { purpose: Purpose::Baseline, changes, compiles: false, limit: None });
        let mut survey =
            executor.survey(spec, &log, resumed.is_none(), &mut |news| observer(Progress::News(news)))?;
        let mut setup =
            executor.plan(spec, &survey, resumed.map_or(survey.baseline.as_ref(), Record::inspected))?;
        setup.plan.results_folder = Some(resolved(out));
        let uncounted_launches = survey.baseline.as_mut().map_or(0, |it| std::mem::take(&mut it.launches));
        if found
            .as_ref()
            .is_some_and(|it| is_diagnosis && !resume::is_of_this_job(it, &setup, survey.baseline.as_ref()))
        {
            let (mut session, mut surveyed) = Self::start_over(spec, executor, out, journal, observer)?;
            session.uncounted_launches += uncounted_launches;
            // The second survey runs in the process that the first has launched.
            if let Some((second, first)) = surveyed.as_mut().zip(survey.baseline) {
                second.add_launch((first.launch_s - second.launch_s).max(0.0));
            }
            return Ok((session, surveyed));
        }
        let record = resume::begin_or_continue(journal, found, setup.environment, setup.plan)?;

        let plan = &record.plan;
        let ran_baseline = plan.to_apply(&plan.baseline) == plan.to_apply(&given_baseline(spec));
        let session = Self {
            space: setup.space,
            standings: Standings::new(&record),
            spent_s: record.elapsed_s,
            is_reopened: false,
            record,
            running: Vec::new(),
            listed_knobs: spec.knobs.iter().filter(|knob| knob.named).map(|knob| knob.name.clone()).collect(),
            uncounted_launches,
            has_run_trials: false,
            executor,
            out,
            journal,
            observer,
        };
        Ok((session, survey.baseline.filter(|_| ran_baseline)))
    }

    /// Gets a finished sweep ready for more trials, which its budget does not limit.
    pub fn reopen(
        mut record: Record,
        mut executor: Executor,
        (out, journal): (&'a Path, &'a mut Journal),
        observer: &'a mut dyn FnMut(Progress),
        needs_same_device: bool,
    ) -> Result<Self> {
        staleness::require_unchanged(&record)?;
        let (plan, log) = (&record.plan, log_path(out, record.trials.len())?.with_file_name("start.log"));
        let timeouts = default_timeouts(plan.limits.trial_timeout_s);
        let plain = plain_request(plan.to_apply(&plan.baseline), plan.search.seed, timeouts, log);
        let request = Request { effort: Effort::PROBE, cold: true, ..plain };
        let survey = executor.pool.survey(&request, &mut |news| observer(Progress::News(news)))?;
        if needs_same_device {
            resume::check_device(&record.environment.device, &survey.device)?;
        }
        (record.plan.search.budget_s, record.diagnosis_s) = (None, 0.0);
        Ok(Self {
            space: record.plan.space(),
            standings: Standings::new(&record),
            spent_s: 0.0,
            is_reopened: true,
            record,
            running: Vec::new(),
            listed_knobs: Vec::new(),
            uncounted_launches: 0,
            has_run_trials: false,
            executor,
            out,
            journal,
            observer,
        })
    }

    /// Gives a reopened sweep `all_s`, of which earlier commands have taken `spent_s`.
    pub fn limit_time(&mut self, spent_s: f64, all_s: Option<f64>) {
        (self.spent_s, self.record.plan.search.budget_s) = (spent_s, all_s);
    }

    /// Sets aside a diagnosis of another job, which the sweep cannot take up.
    fn start_over(
        spec: &Spec,
        executor: Executor,
        out: &'a Path,
        journal: &'a mut Journal,
        observer: &'a mut dyn FnMut(Progress),
    ) -> Result<(Self, Option<Outcome>)> {
        let aside = journal.start_over(out)?;
        observer(Progress::News(&format!("The earlier results are now in {}.", aside.display())));
        Self::start(spec, executor, out, journal, None, observer)
    }

    /// Journals the time since the latest event, which a trial that was dropped or interrupted has taken.
    pub fn stop(&mut self) -> Result<()> {
        let elapsed_s = self.budget().elapsed_s;
        let has_lost_time = self.has_run_trials && elapsed_s > self.record.elapsed_s + UNRECORDED_S;
        if has_lost_time { self.append(Event::Stopped { elapsed_s }) } else { Ok(()) }
    }

    /// The points of the space, with the baseline.
    pub fn points(&self) -> u128 {
        self.space.size().saturating_add(u128::from(!self.space.contains(self.space.baseline())))
    }

    /// The configurations that will be tried, unless `auto` stops by itself, and the time that is likely to be left.
    pub fn outlook(&self) -> (Option<usize>, TimeLeft) {
        let search = self.record.plan.search;
        let most =
            usize::try_from(self.points()).unwrap_or(usize::MAX).min(search.trials.unwrap_or(usize::MAX));
        let total = (search.strategy != StrategyName::Auto || search.trials.is_some()).then_some(most);
        let left = total.map(|total| total.saturating_sub(self.standings.entries().len()) as f64);
        (total, self.budget().time_left(left.map(|left| left / self.executor.pool.slot_count() as f64)))
    }

    pub fn budget(&self) -> Budget<'_> {
        let elapsed_s = self.spent_s + self.executor.pool.elapsed_s();
        Budget { record: &self.record, standings: &self.standings, elapsed_s }
    }

    /// The new configurations that the limit on trials still allows, if there is one.
    pub fn trials_left(&self) -> Option<usize> {
        let running = self.running.iter().filter(|trial| trial.purpose == Purpose::Search);
        let tried = self.standings.entries().len() + running.count();
        self.record.plan.search.trials.map(|trials| trials.saturating_sub(tried))
    }

    /// The axes on which another value needs another launch.
    pub fn launch_axes(&self) -> Vec<usize> {
        let Some(script) = self.record.plan.workload.script() else { return Vec::new() };
        let passed = script.placeholders();
        let by_option = (!image_size::options(&self.record).is_empty()).then_some(knob::IMAGE_SIZE);
        let names = passed.iter().map(String::as_str).chain(knob::FIXED_PER_PROCESS).chain(by_option);
        names.filter_map(|name| self.space.axis_index(name)).collect()
    }

    pub fn show(&mut self, progress: Progress) {
        (self.observer)(progress);
    }

    pub fn append(&mut self, mut event: Event) -> Result<()> {
        self.record.drop_known_sources(&mut event);
        if let Some(outcome) = event.outcome_mut() {
            outcome.launches += std::mem::take(&mut self.uncounted_launches);
        }
        if let Some(elapsed_s) = event.elapsed_s_mut().filter(|_| self.is_reopened) {
            *elapsed_s = self.record.elapsed_s;
        }
        self.journal.append(&event)?;
        self.record.apply(event);
        Ok(())
    }

    pub fn races(&self) -> bool {
        self.record.plan.search.strategy.races()
    }

    /// Journals a trial, ranks it and shows it.
    pub fn keep(&mut self, purpose: Purpose, config: Config, outcome: Outcome) -> Result<()> {
        let (id, elapsed_s) = (self.record.trials.len(), self.budget().elapsed_s);
        self.append(Event::Trial(Box::new(Trial { id, purpose, config, elapsed_s, outcome })))?;
        let trial = Arc::clone(&self.record.trials[id]);
        self.standings.update(&self.record, &trial);
        let best = self.standings.leader(|point| self.space.same_work(point, self.space.baseline()));
        let best_per_s = best.and_then(|(entry, _)| entry.rate()).map(|rate| rate.per_s);
        self.show(Progress::Finished {
            trial: &trial,
            changes: self.record.plan.changes(&trial.config),
            best_per_s,
        });
        Ok(())
    }
}
