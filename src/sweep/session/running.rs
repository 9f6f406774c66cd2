//! The trials that are running: starts them, and takes in their outcomes as they come.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::policy::rate::{DISTURBING_SHARE, TRIALS_FOR_USUAL_LOAD};
use super::{Progress, Purpose, Session, log_path};
use crate::error::{OutOfTime, unless_out_of_time};
use crate::journal::{Phase, Trial};
use crate::runner::Request;
use crate::slots::Task;
use crate::space::{Config, Point};
use crate::stats::median;
use crate::trial::Outcome;


pub struct RunningTrial {
    pub purpose: Purpose,
    /// It need not be a point of the space.
    pub config: Config,
    /// It runs only because a slot would otherwise idle.
    pub spare: bool,
    task: Task,
    /// Its deadline on the sweep's clock, which is paused while all slots wait in Slurm's queue.
    ends_s: Option<f64>,
    repeated: bool,
}

impl Session<'_> {
    pub fn has_room(&self) -> bool {
        self.running.is_empty() || self.executor.pool.has_room()
    }

    pub fn is_running(&self, point: &Point) -> bool {
        let config = self.space.config(point);
        self.running.iter().any(|trial| trial.purpose.probe.is_none() && trial.config == config)
    }

    /// The running trials of configurations that have had none.
    pub fn new_points_running(&self) -> usize {
        self.running.iter().filter(|trial| trial.purpose.phase == Phase::Search).count()
    }

    /// An unused ticket. It equals the trial's number in the journal if trials finish in order.
    pub fn next_ticket(&self) -> usize {
        let taken = self.running.iter().map(|trial| trial.task.ticket + 1);
        taken.fold(self.record.trials.len() + self.running.len(), usize::max)
    }

    /// Starts a trial, which is dropped rather than use the last `reserve_s` of the budget.
    pub fn launch(&mut self, purpose: Purpose, point: &Point, reserve_s: f64, spare: bool) -> Result<()> {
        let config = self.space.config(point);
        let mut request = self.request(purpose, &config, self.left_s().map(|left_s| left_s - reserve_s))?;
        if purpose.phase == Phase::Search && !self.record.plan.is_replay() {
            request.rival = self.rival(point);
        }
        if self.executor.pool.slot_count() > 1 {
            // Its number is not known until it ends.
            request.log.set_file_name(format!("running-{}.log", self.next_ticket()));
            let _ = fs::remove_file(&request.log);
        }
        self.show(Progress::Running { phase: purpose.phase, changes: self.record.plan.changes(&config) });
        self.submit(purpose, config, request, spare);
        Ok(())
    }

    /// Waits for a trial to end, and journals it. Gives `None` if a slot became free instead, and
    /// fails with [`OutOfTime`] for a trial that was dropped.
    pub fn finish_next(&mut self) -> Result<Option<Arc<Trial>>> {
        let Some((trial, outcome)) = self.next_outcome()? else { return Ok(None) };
        // A recorded trial has no log.
        let _ = fs::rename(&trial.task.request.log, log_path(self.out, self.record.trials.len())?);
        self.keep(trial.purpose, trial.config, outcome).map(Some)
    }

    pub fn finish_all(&mut self) -> Result<()> {
        while !self.running.is_empty() {
            unless_out_of_time(self.finish_next())?;
        }
        Ok(())
    }

    /// Runs and journals one trial while no other is running.
    pub fn measure(&mut self, purpose: Purpose, point: &Point) -> Result<()> {
        self.launch(purpose, point, 0.0, false)?;
        while self.finish_next()?.is_none() {}
        Ok(())
    }

    /// The same for any request, whose outcome is not journalled.
    pub fn attempt(&mut self, purpose: Purpose, request: Request) -> Result<Outcome> {
        self.submit(purpose, request.config.clone(), request, false);
        loop {
            if let Some((_, outcome)) = self.next_outcome()? {
                return Ok(outcome);
            }
        }
    }

    /// From here on trials run one at a time, and in one place.
    pub fn keep_one_slot(&mut self) {
        self.executor.pool.keep_one_slot();
    }

    fn submit(&mut self, purpose: Purpose, config: Config, request: Request, spare: bool) {
        let left = request.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let ends_s = left.map(|left| self.elapsed_s() + left.as_secs_f64());
        let task = Task { ticket: self.next_ticket(), request, alone: purpose.phase == Phase::Confirm };
        self.executor.pool.submit(task.clone());
        self.running.push(RunningTrial { purpose, config, spare, task, ends_s, repeated: false });
    }

    fn next_outcome(&mut self) -> Result<Option<(RunningTrial, Outcome)>> {
        let finished = self.executor.pool.collect(&mut |news| (self.observer)(Progress::News(news)))?;
        let Some((ticket, outcome)) = finished else { return Ok(None) };
        let Some(index) = self.running.iter().position(|trial| trial.task.ticket == ticket) else {
            return Ok(None);
        };
        let (mut trial, outcome) = (self.running.remove(index), outcome.ok_or(OutOfTime)?);
        if trial.repeated || !self.was_disturbed(&outcome) {
            return Ok(Some((trial, outcome)));
        }
        self.uncounted_launches += outcome.launches;
        let left = |ends_s: f64| Duration::try_from_secs_f64(ends_s - self.elapsed_s()).unwrap_or_default();
        trial.task.request.deadline = trial.ends_s.map(|ends_s| Instant::now() + left(ends_s));
        self.executor.pool.submit(trial.task.clone());
        self.running.push(RunningTrial { repeated: true, ..trial });
        Ok(None)
    }

    /// Whether another program took the cores for a moment. Such a burst says nothing about its
    /// configuration, so it is run once more. A load that lasts is reported as a finding instead.
    fn was_disturbed(&self, outcome: &Outcome) -> bool {
        let recent = self.record.trials.iter().rev().take(TRIALS_FOR_USUAL_LOAD);
        let usual: Vec<f64> = recent.filter_map(|trial| trial.outcome.usage.background_share).collect();
        let excess = outcome.usage.background_share.zip(median(&usual)).map(|(now, usual)| now - usual);
        outcome.rate.is_some() && excess.is_some_and(|excess| excess > DISTURBING_SHARE)
    }
}
