//! Runs trials of the user's own script through the Python harness, in one of two ways.
//!
//! A *block* runs the training loop again in a process that has stopped in its first update. A *cold start* runs
//! the script from its beginning, in a process of its own. It serves the trials that must see the whole script,
//! and the scripts that get no blocks.

mod card;
mod explain;
mod file_watch;
mod interpreter;
mod knowledge;
mod launch;
mod launches;
mod package;
mod patch;
mod processes;
mod protect;
mod real;
mod server;
mod setup;
mod submission;
mod tracebacks;
mod workspace;

use std::time::Instant;

use anyhow::Result;

pub use self::interpreter::describe_python;
use self::knowledge::{Blocks, Knowledge};
use self::launch::FilledRequest;
use self::launches::Launches;
pub use self::patch::write_patch;
pub use self::protect::{ProtectionKind, ProtectionSummary, protection_for};
pub use self::real::run_for_real;
use self::workspace::Workspace;
use super::attempt::TrialAttempt;
use super::recovery::{self, Facts, Place, Remedy, Retry};
use super::{Request, Runner, Survey, log};
use crate::device::DeviceId;
use crate::error::bad_input;
use crate::protocol::data_check::Cache;
use crate::protocol::trial::{Extent, Probe, Ready, ScriptOptions, Shortcut, SizeOption, Start};
use crate::space::{Config, Stage, Value, knob};
use crate::trial::meter::Effort;
use crate::trial::{Outcome, Status};
use crate::workload::Script;

/// Set to `0`, it makes every trial a launch.
const FORK_VARIABLE: &str = "AUTOTUNE_FORK";

pub struct ScriptRunner {
    script: Script,
    launches: Launches,
    known: Knowledge,
}

impl Runner for ScriptRunner {
    fn survey(&mut self, baseline: &Request) -> Result<Survey> {
        self.known.baseline = Some(baseline.config.clone());
        let mut attempt = self.measure(baseline)?;
        let (script, workspace) = (self.script.filled(&baseline.config).0, &self.launches.workspace);
        let Some(ready) = attempt.outcome.ready.as_deref().filter(|_| attempt.outcome.rate.is_some()) else {
            return Err(explain::baseline_failed(&script, &attempt, &baseline.log, &workspace.protection));
        };
        let (asked, used) = (&workspace.device, &ready.device);
        if *asked != DeviceId::Auto && asked.kind() != used.id.kind() {
            let reason = used.cpu_reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            return Err(bad_input!(
                "the device is set to {asked}, but the script trains on {}{reason}",
                used.id
            ));
        }
        card::check_choice(asked, used, &script)?;
        let passed = self.script.placeholders();
        let (mut current, mut inert) = (ready.effective.clone(), ready.inert.clone());
        current.retain(|name, _| !passed.contains(name) || !inert.contains_key(name));
        inert.retain(|name, _| !passed.contains(name));
        let (device, protection) = (used.clone(), Some(workspace.protection.describe()));
        if let Some(request) = with_size_options(baseline, ready) {
            let outcome = self.measure(&request)?.outcome;
            attempt.outcome.launches += outcome.launches;
            // A size that needs too much memory says nothing about the others.
            if let Some(why) =
                outcome.message.filter(|_| matches!(outcome.status, Status::Crashed | Status::Unsupported))
            {
                let why =
                    format!("the script takes one size only (with {}: {why})", request.arguments.join(" "));
                inert.insert(knob::IMAGE_SIZE.to_owned(), why);
            }
        }
        Ok(Survey {
            device,
            current,
            inert,
            protection,
            findings: self.known.fresh_processes(self.launches.fork_obstacle()).into_iter().collect(),
            baseline: Some(attempt.outcome),
            machine: None,
        })
    }

    fn run(&mut self, request: &Request) -> Result<Outcome> {
        let reaches_saving = request.probe == Some(Probe::Validation) || request.script.quality.is_some();
        if reaches_saving && self.launches.workspace.protection.is_partial() {
            let why = "it would take the script to its saving, which `redirect` covers only in part";
            return Ok(Outcome::failed(Status::Unsupported, why));
        }
        Ok(self.measure(request)?.outcome)
    }

    fn free_device(&mut self) {
        self.launches.end_trainings();
    }
}

/// A brief trial that shows whether the script's options give another image size, if the survey has offered any. The
/// search goes on to use its launch.
fn with_size_options(survey: &Request, ready: &Ready) -> Option<Request> {
    let own = ready.effective.get(knob::IMAGE_SIZE)?.as_int().filter(|_| !ready.size_options.is_empty())?;
    let size = survey.script.image_sizes.iter().copied().filter(|&size| size != own).min()?;
    let mut request = Request {
        arguments: SizeOption::arguments(&ready.size_options, own, size),
        inspect: false,
        script: ScriptOptions::default(),
        effort: Effort::PROBE,
        log: survey.log.with_file_name("image-size.log"),
        ..survey.clone()
    };
    request.config.insert(knob::IMAGE_SIZE.to_owned(), size.into());
    Some(request)
}

impl ScriptRunner {
    pub fn new(script: &Script, device: &DeviceId) -> Result<Self> {
        submission::check(script)?;
        let only_launches = script.variable(FORK_VARIABLE).is_some_and(|value| value == "0");
        let because = only_launches.then(|| format!("{FORK_VARIABLE} is 0"));
        Ok(Self {
            script: script.clone(),
            launches: Launches::new(Workspace::open(script, device)?, because.clone()),
            known: Knowledge::new(because.map_or(Blocks::Untested, Blocks::Impossible)),
        })
    }

    fn measure(&mut self, request: &Request) -> Result<TrialAttempt> {
        let mut began = Instant::now();
        self.launches.begin_trial();
        let mut attempt = match self.find_loader(request, &mut began)? {
            Some(failure) => failure,
            None => self.settle(request, &mut began)?,
        };
        self.launches.end_trial(&mut attempt.outcome);
        attempt.outcome.wall_s = began.elapsed().as_secs_f64();
        Ok(attempt)
    }

    /// Runs a trial with no knobs if the training loader has not been identified yet, since loader knobs
    /// cannot be applied before that. Gives that trial if it fails.
    fn find_loader(&mut self, request: &Request, began: &mut Instant) -> Result<Option<TrialAttempt>> {
        let passed = self.script.placeholders();
        let on_loader = |name: &String| {
            !passed.contains(name) && knob::find(name).is_some_and(|knob| knob.stage() != Some(Stage::Model))
        };
        if self.known.loader_key.is_some() || !request.config.keys().any(on_loader) {
            return Ok(None);
        }
        let mut plain = Request { probe: None, inspect: false, effort: Effort::PROBE, ..request.clone() };
        plain.config.retain(|name, _| passed.contains(name));
        (plain.script.check_data, plain.patched) = (false, None);
        let attempt = self.settle(&plain, began)?;
        if request.config.contains_key(knob::BATCH_SIZE) {
            // The script may have built its schedule from its own batch size.
            self.launches.end_trainings();
        }
        Ok(self.known.loader_key.is_none().then_some(attempt))
    }

    /// Makes attempts until one is the trial's result, and learns from the remedies that this took. An
    /// attempt that was stopped from outside does not count towards the time since `began`.
    fn settle(&mut self, request: &Request, began: &mut Instant) -> Result<TrialAttempt> {
        let mut request = request.clone();
        let (mut attempt, retries) = recovery::settle(|retries| {
            match retries.last().map(|retry| &retry.remedy) {
                Some(Remedy::Repeat) => *began = Instant::now(),
                Some(remedy) => self.launches.apply(remedy, &self.order(&request, Extent::Block)),
                None => {}
            }
            request.script.shortcuts = self.known.shortcuts(self.offered_shortcuts(&request), retries);
            self.attempt(&request, retries)
        })?;
        self.launches.learn_from_remedies(&attempt, &retries);
        self.known.learn_from_remedies(&mut attempt, &retries);
        Ok(attempt)
    }

    fn offered_shortcuts(&self, request: &Request) -> Vec<Shortcut> {
        let mut offered = Shortcut::ALL.to_vec();
        // A script that is hurried on soon saves, which `redirect` covers only in part.
        offered.retain(|&kind| match kind {
            Shortcut::CutValidation => request.sustain.is_none(),
            Shortcut::ShortEpochs | Shortcut::SkipModel => !self.launches.workspace.protection.is_partial(),
        });
        offered
    }

    fn attempt(&mut self, request: &Request, retries: &[Retry]) -> Result<(TrialAttempt, Facts)> {
        self.launches.workspace.protection.disk().check()?;
        // If only the launch went wrong, the remedy before that is still to be tried.
        let is_for_launch = |retry: &&Retry| matches!(retry.remedy, Remedy::Relaunch | Remedy::SkipLauncher);
        let latest = retries.iter().rfind(|retry| !is_for_launch(retry));
        let (mut attempt, mut facts) = match latest.map(|retry| &retry.remedy) {
            Some(Remedy::ColdStart) => self.cold_start(request)?,
            Some(Remedy::NewProcess) => self.block_in_new_process(request)?,
            _ if self.needs_cold_start(request) => self.cold_start(request)?,
            _ => self.block(request, &[])?,
        };
        if attempt.outcome.status == Status::Crashed {
            attempt.look_for_outside_stop(&request.log);
        }
        if recovery::raised_error(&attempt) && !attempt.shortcuts.is_empty() {
            let reported = attempt.outcome.message.clone().filter(|_| attempt.outcome.status.has_failed());
            attempt.error = reported.or_else(|| log::last_error_line(&request.log));
        }
        tracebacks::explain(&mut attempt.outcome, &request.log);
        if request.patched.is_none() && !facts.lacked_cuda && !facts.child_trains {
            self.known.learn(&attempt, &facts, latest);
        }
        facts.nothing_has_trained = self.known.loader_key.is_none() || request.patched.is_some();
        facts.may_refuse_shortcuts = !(request.cold || request.script.schedule_is_known);
        Ok((attempt, facts))
    }

    fn needs_cold_start(&self, request: &Request) -> bool {
        request.cold
            || matches!(self.known.blocks, Blocks::Impossible(_))
            || self.can_afford_to_see_past_loop(request)
    }

    fn can_afford_to_see_past_loop(&self, request: &Request) -> bool {
        let looks_past_loop = request.script.check_data
            || request.probe == Some(Probe::Validation)
            || request.script.proof.is_some();
        looks_past_loop && self.launches.forks_cheaply()
    }

    /// A cold start has the device to itself.
    fn cold_start(&mut self, request: &Request) -> Result<(TrialAttempt, Facts)> {
        self.launches.end_trainings();
        self.launches.start(&self.order(request, Extent::Script))
    }

    /// Runs a block in a process that suits it. A new process is started with the trial's values of the `kept`
    /// knobs.
    fn block(&mut self, request: &Request, kept: &[&str]) -> Result<(TrialAttempt, Facts)> {
        let order = self.order(request, Extent::Block);
        if !self.launches.select(&order) {
            let first = Request {
                config: self.known.starting_config(&request.config, &self.script.placeholders(), kept),
                probe: None,
                inspect: false,
                script: ScriptOptions::default(),
                ..request.clone()
            };
            if let Some(failure) = self.launches.start_for_blocks(&self.order(&first, Extent::FirstUpdate))? {
                return Ok(failure);
            }
        }
        // The first process of a sweep shows what a fork costs.
        if kept.is_empty() && self.can_afford_to_see_past_loop(request) {
            return self.cold_start(request);
        }
        let (attempt, mut facts) = self.launches.block(&order)?;
        if let Place::Block(block) = &mut facts.place {
            let loaders = attempt.outcome.ready.as_ref().zip(self.known.loader_key.as_ref());
            block.changed_loader = loaders.is_some_and(|(ready, key)| ready.loader_key != *key);
            block.is_trusted = self.known.blocks == Blocks::Work;
            block.resized = self.resizes(&request.config);
        }
        Ok((attempt, facts))
    }

    /// The new process has the trial's batch size from its start, so no other batch size may use it.
    fn block_in_new_process(&mut self, request: &Request) -> Result<(TrialAttempt, Facts)> {
        self.launches.end_trainings();
        let result = self.block(request, &[knob::BATCH_SIZE]);
        if self.resizes(&request.config) {
            self.launches.end_trainings();
        }
        result
    }

    /// Whether a batch size other than the baseline's is set inside the script.
    fn resizes(&self, config: &Config) -> bool {
        let size = |config: &Config| self.script.filled(config).1.remove(knob::BATCH_SIZE);
        self.known.baseline.as_ref().is_some_and(|baseline| size(baseline) != size(config))
    }

    fn order<'a>(&self, request: &'a Request, extent: Extent) -> FilledRequest<'a> {
        // What earlier trials have shown of the loader need not hold for a patched script.
        let (command, loader_key) = match &request.patched {
            Some(patch) => (&patch.command, None),
            None => (&self.script.command, self.known.loader_key.clone().flatten()),
        };
        let command = [&command[..], &request.arguments].concat();
        let (script, config) = Script { command, ..self.script.clone() }.filled(&request.config);
        let mut start = Start { config, ..request.start() };
        let passed = |name: &str| request.config.get(name).filter(|_| !start.config.contains_key(name));
        start.script.batch_size = passed(knob::BATCH_SIZE).and_then(Value::as_int);
        (start.script.loader_key, start.script.extent) = (loader_key, extent);
        if knob::caches_samples(&start.config) {
            (start.script.cache, start.script.cache_hits) = (Some(Cache::Shared), None);
        }
        FilledRequest { request, script, start }
    }
}
