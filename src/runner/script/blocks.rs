//! Decides whether a trial is a block or gets a process of its own, and which failures of a block to believe.

use std::time::Instant;

use anyhow::Result;

use super::ScriptRunner;
use super::launch::{Launch, Training};
use crate::protocol::trial::{Extent, Probe, ScriptOptions};
use crate::runner::Request;
use crate::space::{Config, knob};
use crate::trial::{Outcome, Status};
use crate::workload::Script;

/// A trial that looks beyond the training loop gets a fork of its own if that starts within this time.
const CHEAP_RESTART_S: f64 = 2.0;
/// A first block that ends within this many steps may only have run a loop that warms the model up.
const FEWEST_STEPS_OF_A_JOB: usize = 32;

/// What is known about this script's blocks.
#[derive(Clone, Default, PartialEq)]
pub enum Blocks {
    #[default]
    Untested,
    Work,
    /// With the reason.
    Impossible(String),
}

/// The values of the knobs that a process cannot take back.
pub fn fixed(config: &Config) -> Config {
    let mut fixed = config.clone();
    fixed.retain(|name, _| knob::FIXED_PER_PROCESS.contains(&name.as_str()));
    fixed
}

/// What bringing a process to its first update took.
#[derive(Clone, Copy)]
pub struct StartTimes {
    to_fork_point_s: f64,
    all_s: f64,
}

impl StartTimes {
    /// Adds it to the trial for which the process was started.
    pub fn add_to(self, outcome: &mut Outcome) {
        // A trial in a fork of its own has repeated all that follows the fork point.
        let earlier_s = if outcome.block { self.all_s } else { self.to_fork_point_s };
        outcome.startup_s.iter_mut().for_each(|startup_s| *startup_s += earlier_s);
        outcome.launch_s += self.all_s;
    }
}

fn suits(launch: &Launch, script: &Script, config: &Config) -> bool {
    let training = launch.training.as_ref().filter(|_| launch.server.script == *script);
    training.is_some_and(|training| training.fixed == fixed(config))
}

impl ScriptRunner {
    pub(super) fn attempt(&mut self, request: &Request) -> Result<Outcome> {
        self.protection.disk().check()?;
        let looks_further = request.script.check_data || request.probe == Some(Probe::Validation);
        let has_no_blocks = request.cold || matches!(self.blocks, Blocks::Impossible(_));
        // A fork starts as cold as a launch does, and sees the script's end.
        let proves_in_a_fork = request.script.proof.is_some() && self.unforked_because.is_none();
        if has_no_blocks || proves_in_a_fork || looks_further && self.restarts_cheaply {
            return self.in_own_process(request);
        }
        let script = self.script.filled(&request.config).0;
        let has_rivals =
            self.launches.iter().any(|launch| launch.training.is_some() || launch.server.script != script);
        if let Some(failure) = self.start_training(request, &self.first_config(&request.config, &[]))? {
            return match failure.status {
                Status::Unsupported => self.check_without_blocks(request, failure),
                Status::Oom | Status::Crashed if has_rivals => self.repeat_alone(request),
                _ => Ok(failure),
            };
        }
        if looks_further && self.restarts_cheaply {
            return self.in_own_process(request);
        }
        let was_used = self.trainings().last().is_some_and(|training| training.blocks > 0);
        let had_company = self.trainings().count() > 1;
        let outcome = self.block(request)?;
        let has_other_loader = outcome.ready.as_ref().zip(self.loader_key.as_ref());
        let has_other_loader = has_other_loader.is_some_and(|(ready, key)| ready.loader_key != *key);
        let is_short = outcome.ran_out && outcome.steps.len() < FEWEST_STEPS_OF_A_JOB;
        match outcome.status {
            Status::Oom if had_company => self.repeat_alone(request),
            // The caller repeats it without the shortcut.
            Status::Crashed if !outcome.shortcuts.is_empty() => Ok(outcome),
            Status::Crashed if self.blocks == Blocks::Work && (was_used || self.resizes(&request.config)) => {
                self.repeat_in_new_process(request)
            }
            _ if was_used && has_other_loader && request.probe.is_none() => {
                self.repeat_in_new_process(request)
            }
            _ if self.blocks == Blocks::Work => Ok(outcome),
            // The `lines` probe trains as a trial does. Any other probe may fail for reasons of its own.
            _ if request.probe.is_some_and(|probe| probe != Probe::Lines) => Ok(outcome),
            status if status.has_failed() || is_short => self.check_without_blocks(request, outcome),
            _ if request.probe.is_some() => Ok(outcome),
            _ => {
                self.blocks = Blocks::Work;
                Ok(outcome)
            }
        }
    }

    /// The processes that were waiting may have held the memory, the port or the card that it lacked.
    fn repeat_alone(&mut self, request: &Request) -> Result<Outcome> {
        self.end_other_launches(request);
        let outcome = self.attempt(request)?;
        self.has_room_for_several &= outcome.status.has_failed();
        Ok(outcome)
    }

    /// Leaves only what can run this trial.
    fn end_other_launches(&mut self, request: &Request) {
        let (script, config) = self.script.filled(&request.config);
        for index in (0..self.launches.len()).rev() {
            if !suits(&self.launches[index], &script, &config) {
                self.end_training(index);
            }
        }
        self.launches.retain(|launch| launch.server.script == script);
    }

    /// An earlier block may have used up an iterator, or left a file in the way. The script may also have
    /// built its buffers for its own batch size, so this process gets the trial's from the start.
    fn repeat_in_new_process(&mut self, request: &Request) -> Result<Outcome> {
        self.end_trainings();
        let first = self.first_config(&request.config, &[knob::BATCH_SIZE]);
        if let Some(failure) = self.start_training(request, &first)? {
            return Ok(failure);
        }
        let outcome = self.block(request);
        if self.resizes(&request.config) {
            self.end_trainings();
        }
        outcome
    }

    /// Whether a batch size other than the baseline's is set inside the script.
    fn resizes(&self, config: &Config) -> bool {
        let size = |config: &Config| self.script.filled(config).1.remove(knob::BATCH_SIZE);
        self.baseline.as_ref().is_some_and(|baseline| size(baseline) != size(config))
    }

    /// Runs the trial from the script's start. If it gets further there, the script gets no more blocks.
    fn check_without_blocks(&mut self, request: &Request, as_block: Outcome) -> Result<Outcome> {
        let outcome = self.in_own_process(request)?;
        let got_further = as_block.rate.is_none() || outcome.steps.len() > 2 * as_block.steps.len();
        if outcome.rate.is_some() && (got_further || !outcome.ran_out) {
            let why = match as_block.message {
                Some(why) if !as_block.block => why,
                why => format!("running its loop again gave \"{}\"", why.unwrap_or_default()),
            };
            self.blocks = Blocks::Impossible(why);
        } else if as_block.rate.is_some() {
            self.blocks = Blocks::Work;
        }
        Ok(outcome)
    }

    /// It has the device to itself.
    fn in_own_process(&mut self, request: &Request) -> Result<Outcome> {
        self.end_trainings();
        self.start_process(request, Extent::Script)
    }

    /// Makes the last launch one that can run the trial as a block, or gives the failure to start one.
    fn start_training(&mut self, request: &Request, first_config: &Config) -> Result<Option<Outcome>> {
        self.forget_ended_launches();
        let (began, (script, config)) = (Instant::now(), self.script.filled(&request.config));
        if let Some(index) = self.launches.iter().position(|launch| suits(launch, &script, &config)) {
            self.launches[index..].rotate_left(1);
            return Ok(None);
        }
        if !self.has_room_for_several {
            self.end_other_launches(request);
        }
        let first = Request {
            config: first_config.clone(),
            probe: None,
            inspect: false,
            script: ScriptOptions::default(),
            ..request.clone()
        };
        let outcome = self.start_process(&first, Extent::FirstUpdate)?;
        let Some(launch) = self.launches.last_mut().filter(|_| outcome.saved_bytes.is_some()) else {
            return Ok(Some(outcome));
        };
        if !launch.stop(request)? {
            self.end_trainings();
            return Ok(Some(Outcome::failed(Status::Unsupported, "its ranks do not all stop in one update")));
        }
        let is_cheap = |training: &Training| training.forked && training.restart_s < CHEAP_RESTART_S;
        self.restarts_cheaply = launch.training.as_ref().is_some_and(is_cheap);
        self.started =
            Some(StartTimes { to_fork_point_s: outcome.launch_s, all_s: began.elapsed().as_secs_f64() });
        Ok(None)
    }

    /// The settings with which a new process runs up to its first update: the baseline's, which are known to
    /// work. Placeholders, knobs that are fixed per process and the `kept` knobs come from `config`.
    fn first_config(&self, config: &Config, kept: &[&str]) -> Config {
        let Some(baseline) = self.baseline.as_ref().filter(|_| self.loader_key.is_some()) else {
            return config.clone();
        };
        let passed = self.script.placeholders();
        let binds = |name: &String| {
            passed.contains(name)
                || kept.contains(&name.as_str())
                || knob::FIXED_PER_PROCESS.contains(&name.as_str())
        };
        let bound = config.iter().filter(|(name, _)| binds(name));
        let others = baseline.iter().filter(|(name, _)| !binds(name));
        bound.chain(others).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// In the last launch.
    fn block(&mut self, request: &Request) -> Result<Outcome> {
        let start = self.start_for(request, Extent::Block).1;
        let last = self.launches.len().saturating_sub(1);
        let (outcome, can_go_on) = self.launches[last].block(request, start.clone(), self.protection.disk());
        let checked = outcome.and_then(|outcome| self.check_files(&outcome, request).map(|()| outcome));
        let started = self.trainings().last().and_then(|training| training.notes.started.clone());
        if let (Some(started), Ok(Outcome { ready: Some(ready), .. })) = (started, &checked) {
            self.learn(started, &start.config, ready.loader_key.clone());
        }
        if !can_go_on {
            self.end_training(last);
        }
        checked
    }

    pub(super) fn trainings(&self) -> impl Iterator<Item = &Training> {
        self.launches.iter().filter_map(|launch| launch.training.as_ref())
    }
}
