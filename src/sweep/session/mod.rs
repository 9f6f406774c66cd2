//! One run of the command: says what a trial is to do, and journals it before anyone sees it.

mod estimates;
mod proof_plan;
mod running;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::running::RunningTrial;
use super::Executor;
use crate::analysis::winners::{self, Scope};
use crate::analysis::{Entry, Standings, rounding};
use crate::error::OutOfTime;
use crate::journal::{Event, Journal, Phase, Record, Trial, folder};
use crate::protocol::trial::{Probe, ScriptOptions};
use crate::runner::Request;
use crate::space::{Config, Point, Space, knob};
use crate::trial::Outcome;
use crate::trial::meter::{Effort, Rival};
use crate::workload::Workload;

/// The share of the budget, up to half a second, that is kept for writing the reports.
const REPORT_SHARE: f64 = 0.05;

/// What the sweep tells whoever shows it.
pub enum Progress<'a> {
    /// A line about the slots.
    News(&'a str),
    Started {
        record: &'a Record,
        points: u128,
    },
    Running {
        phase: Phase,
        changes: Config,
    },
    /// A side of the proof. The original has no `changes`.
    Proving {
        changes: Config,
    },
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

/// Why a point is measured.
#[derive(Clone, Copy, Debug)]
pub struct Purpose {
    pub phase: Phase,
    pub probe: Option<Probe>,
    pub round: Option<usize>,
}

impl From<Phase> for Purpose {
    fn from(phase: Phase) -> Self {
        Self { phase, probe: None, round: None }
    }
}

pub struct Session<'a> {
    /// Unlike the standings' space, this knows which rows a recorded table has.
    pub space: Space,
    pub record: Record,
    pub standings: Standings,
    pub running: Vec<RunningTrial>,
    /// The knobs of which each value is owed a trial: those that the user has listed, and detected fixes.
    pub named: Vec<String>,
    /// Those of trials that were not kept. They are counted with the next one.
    pub uncounted_launches: u32,
    pub executor: Executor,
    pub out: &'a Path,
    journal: &'a mut Journal,
    /// The running time of earlier runs of the command.
    spent_s: f64,
    pub observer: &'a mut dyn FnMut(Progress),
}

pub fn log_path(out: &Path, trial: usize) -> Result<PathBuf> {
    let logs = out.join(folder::LOGS);
    std::fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    Ok(std::path::absolute(folder::trial_log(out, trial))?)
}

impl<'a> Session<'a> {
    pub fn new(
        executor: Executor,
        space: Space,
        out: &'a Path,
        journal: &'a mut Journal,
        record: Record,
        spent_s: f64,
        observer: &'a mut dyn FnMut(Progress),
    ) -> Self {
        observer(Progress::Started { record: &record, points: space.size() });
        let (standings, running) = (Standings::new(&record), Vec::new());
        let (named, uncounted_launches) = (Vec::new(), 0);
        Self {
            space,
            standings,
            record,
            running,
            named,
            uncounted_launches,
            executor,
            out,
            journal,
            spent_s,
            observer,
        }
    }

    pub fn elapsed_s(&self) -> f64 {
        self.spent_s + self.executor.pool.elapsed_s()
    }

    /// What is left of the budget, if there is one.
    pub fn left_s(&self) -> Option<f64> {
        self.record
            .plan
            .search
            .budget_s
            .map(|budget_s| budget_s - (REPORT_SHARE * budget_s).min(0.5) - self.elapsed_s())
    }

    /// The new configurations that the limit on trials still allows, if there is one.
    pub fn trials_left(&self) -> Option<usize> {
        let tried = self.standings.entries().len() + self.new_points_running();
        self.record.plan.search.trials.map(|trials| trials.saturating_sub(tried))
    }

    /// The axes on which another value needs another launch.
    pub fn launch_axes(&self) -> Vec<usize> {
        let Workload::Script(script) = &self.record.plan.workload else { return Vec::new() };
        let passed = script.placeholders();
        let names = passed.iter().map(String::as_str).chain(knob::FIXED_PER_PROCESS);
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
        self.journal.append(&event)?;
        self.record.apply(event);
        Ok(())
    }

    pub fn races(&self) -> bool {
        self.record.plan.search.strategy.races()
    }

    pub fn runs_blocks(&self) -> bool {
        self.record.trials.iter().rev().take(2).any(|trial| trial.outcome.block)
    }

    /// The current winners other than the baseline, the one that keeps the recipe first.
    pub fn candidates(&self) -> Vec<&Entry> {
        let picks = [Scope::SameRecipe, Scope::SameWork].map(|scope| winners::pick(&self.standings, scope));
        let mut picks: Vec<&Entry> =
            picks.into_iter().flatten().filter(|entry| entry.point != *self.space.baseline()).collect();
        picks.dedup_by_key(|entry| entry.trial.id);
        picks
    }

    /// The next trial, which has to end within `left_s`.
    pub fn request(&self, purpose: Purpose, config: &Config, left_s: Option<f64>) -> Result<Request> {
        let left =
            left_s.map(|left_s| Duration::try_from_secs_f64(left_s).map_err(|_| OutOfTime)).transpose()?;
        let (plan, id) = (&self.record.plan, self.next_ticket());
        let own_seed = plan.search.seed.wrapping_add(id as u64);
        // A baseline whose first trial has filled a cache is measured again.
        let first = purpose.phase == Phase::Baseline
            && self.standings.baseline().is_none()
            && self.standings.cache().is_none();
        let in_blocks = self.runs_blocks();
        Ok(Request {
            config: plan.to_apply(config),
            probe: purpose.probe,
            // The first batches of the common seed are in the page cache by now.
            seed: if purpose.probe == Some(Probe::Loader) { own_seed } else { plan.search.seed },
            shuffle_seed: own_seed,
            inspect: first,
            script: ScriptOptions {
                check_data: first,
                check_rounding: purpose
                    .probe
                    .map_or_else(|| rounding::unchecked(&self.record, config), |_| Config::new()),
                float32_layers: rounding::float32_layers(&self.record, config),
                ..self.standings.with_cache_filled()
            },
            effort: match purpose.phase {
                Phase::Probe if purpose.probe == Some(Probe::Lines) => Effort::LINES,
                // Starting several ranks takes far longer than any burst.
                Phase::Probe if purpose.probe.is_some() && (self.record.ranks() == 1 || in_blocks) => {
                    Effort::PROBE
                }
                Phase::Search | Phase::Probe if in_blocks && self.races() => Effort::SEARCH.for_block(),
                Phase::Confirm if in_blocks && purpose.round.is_some() => Effort::CONFIRM.for_block(),
                Phase::Baseline | Phase::Probe | Phase::Search => Effort::SEARCH,
                Phase::Confirm | Phase::Verify => Effort::CONFIRM,
            },
            rival: None,
            periodic: self.standings.periodic.clone(),
            timeouts: self.timeouts(config),
            deadline: left.map(|left| Instant::now() + left),
            reserve: self.left_s().zip(left_s).map_or(Duration::MAX, |(all_s, own_s)| {
                Duration::try_from_secs_f64(all_s - own_s).unwrap_or_default()
            }),
            sustain: None,
            cold: false,
            patched: None,
            log: log_path(self.out, id)?,
        })
    }

    pub fn keep(&mut self, purpose: Purpose, config: Config, outcome: Outcome) -> Result<Arc<Trial>> {
        let Purpose { phase, probe, round } = purpose;
        let (id, elapsed_s) = (self.record.trials.len(), self.elapsed_s());
        self.append(Event::Trial(Box::new(Trial { id, phase, probe, round, config, elapsed_s, outcome })))?;
        let trial = Arc::clone(&self.record.trials[id]);
        if self.record.periodic_work() == self.standings.periodic && trial.outcome.rounding.is_empty() {
            self.standings.add(&trial);
        } else {
            self.standings = Standings::new(&self.record);
        }
        let best = self.standings.leader(|point| Scope::SameWork.admits(&self.space, point));
        let best_per_s = best.and_then(|(entry, _)| entry.rate()).map(|rate| rate.per_s);
        self.show(Progress::Finished {
            trial: &trial,
            changes: self.record.plan.changes(&trial.config),
            best_per_s,
        });
        Ok(trial)
    }

    /// A point that keeps the recipe competes only with others that do, since it can win there.
    pub fn rival(&self, point: &Point) -> Option<Rival> {
        let space = &self.standings.space;
        let competes = |other: &Point| {
            space.same_work(point, other) && (space.keeps_recipe(other) || !space.keeps_recipe(point))
        };
        let (entry, rate) = self.standings.leader(competes)?;
        let first_step_s = entry.outcome().steps.first().map_or(0.0, |step| step.duration_s);
        Some(Rival { per_s: rate.per_s, first_step_s, race: self.races() })
    }
}
