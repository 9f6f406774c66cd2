//! Runs trials of the user's own script through the Python harness.
//!
//! The command is launched once for each set of placeholder values. It stops in its first update, and
//! trials are blocks in that process. Where that cannot be done, each trial has a process of its own.

mod blocks;
mod card;
mod explain;
mod file_watch;
mod interpreter;
mod launch;
mod package;
mod patched;
mod processes;
mod protect;
mod real;
mod server;
mod setup;
mod shortcuts;
mod starting;
mod submission;
mod tracebacks;

use std::time::Instant;

use anyhow::Result;

use self::blocks::{Blocks, StartTimes};
use self::card::CudaOutside;
use self::file_watch::FileWatch;
pub use self::interpreter::describe_python;
use self::launch::Launch;
use self::package::Package;
pub use self::patched::write_patch;
use self::protect::Protection;
pub use self::protect::{ProtectionKind, ProtectionSummary, protection_for};
pub use self::real::run_for_real;
use self::setup::{SharedSetup, Sharing};
use self::shortcuts::Shortcuts;
use super::outside_stop;
use super::{Request, Runner, Survey};
use crate::device::DeviceId;
use crate::error::bad_input;
use crate::known_errors::KnownError;
use crate::protocol::trial::{Finding, Probe, Shortcut};
use crate::space::{Config, Stage, knob};
use crate::trial::meter::Effort;
use crate::trial::{Outcome, OutsideStop, Status};
use crate::workload::Script;

/// Set to `0`, it makes every trial a launch.
const FORK_VARIABLE: &str = "AUTOTUNE_FORK";

pub struct ScriptRunner {
    /// The most recently used comes last. This field is declared first so that it is dropped before the
    /// layers and the harness, which the launches use.
    launches: Vec<Launch>,
    /// Those since the last outcome.
    uncounted_launches: u32,
    blocks: Blocks,
    /// Whether the latest training process was a fork that got to its first update in a moment.
    restarts_cheaply: bool,
    /// Of the latest process that was started for the running trial.
    started: Option<StartTimes>,
    /// False once a trial has failed only because other launches were waiting.
    has_room_for_several: bool,
    /// The settings of the survey.
    baseline: Option<Config>,
    setup: SharedSetup,
    shortcuts: Shortcuts,
    files: FileWatch,
    protection: Protection,
    package: Package,
    script: Script,
    device: DeviceId,
    /// `None` until a trial has trained, and `Some(None)` for a loop with no DataLoader.
    loader_key: Option<Option<String>>,
    late_imports: Vec<String>,
    advance: bool,
    /// How many processes of a launch come to a fork point before the one that trains.
    launchers: usize,
    /// Why no trial is forked, whatever a server says.
    no_forks: Option<String>,
    /// Why the latest process was not forked.
    unforked_because: Option<String>,
    cuda_outside: CudaOutside,
    /// The latest trial saw files that another launch or trial had left.
    saw_shared_files: bool,
    /// The latest trial could not mount its overlays.
    mount_failed: bool,
    /// A finding about a change of protection, which is added to the next outcome.
    fell_back: Option<Finding>,
}

impl ScriptRunner {
    pub fn new(script: &Script, device: &DeviceId) -> Result<Self> {
        submission::check(script)?;
        let protection = Protection::choose(script)?;
        let no_forks = script
            .variable(FORK_VARIABLE)
            .is_some_and(|value| value == "0")
            .then(|| format!("{FORK_VARIABLE} is 0"));
        Ok(Self {
            launches: Vec::new(),
            uncounted_launches: 0,
            blocks: no_forks.clone().map_or(Blocks::Untested, Blocks::Impossible),
            restarts_cheaply: false,
            started: None,
            has_room_for_several: true,
            baseline: None,
            setup: SharedSetup::default(),
            shortcuts: Shortcuts::default(),
            files: FileWatch::open(script, &protection)?,
            protection,
            package: Package::unpack()?,
            script: script.clone(),
            device: device.clone(),
            loader_key: None,
            late_imports: Vec::new(),
            advance: false,
            launchers: 0,
            no_forks,
            unforked_because: None,
            cuda_outside: CudaOutside::default(),
            saw_shared_files: false,
            mount_failed: false,
            fell_back: None,
        })
    }

    fn run_with_shortcuts(&mut self, request: &Request) -> Result<Outcome> {
        let mut offered = Shortcut::ALL.to_vec();
        // A script that is hurried on soon saves, which `redirect` covers only in part.
        offered.retain(|&kind| match kind {
            Shortcut::CutValidation => request.sustain.is_none(),
            Shortcut::ShortEpochs | Shortcut::SkipModel => !self.protection.is_partial(),
        });
        let (mut shortcuts, mut request) = (std::mem::take(&mut self.shortcuts), request.clone());
        // Other settings must get through the job in the same way as the script's own have.
        let may_retry = !(request.cold || request.script.schedule_is_known);
        let outcome = shortcuts.run(&offered, may_retry, &request.log.clone(), |allowed| {
            request.script.shortcuts = allowed;
            self.run_with_retries(&request)
        });
        self.shortcuts = shortcuts;
        outcome
    }

    /// Runs a trial, and repeats it if the file protection or the shared files may have made it fail.
    fn run_with_retries(&mut self, request: &Request) -> Result<Outcome> {
        let mut outcome = self.attempt(request)?;
        if outcome.status != Status::Crashed {
            return Ok(outcome);
        }
        outside_stop::look_for_signs(&mut outcome, &request.log);
        if outcome.outside_stop == Some(OutsideStop::Likely) {
            return Ok(outcome);
        } else if self.loader_key.is_none() {
            // A script that has never trained is most likely broken, and its user is waiting to hear why.
            outcome.outside_stop = None;
        }
        let output = explain::output_tail(&request.log);
        let untrained = outcome.ready.is_none();
        if self.protection.fall_back(self.mount_failed, &output) {
            self.launches.clear();
            self.setup = SharedSetup::default();
            // A change during the first trial is in the survey.
            self.fell_back = self.loader_key.is_some().then(|| Finding {
                code: "protection-changed".into(),
                message: format!("From here on the file protection was {}.", self.protection.describe()),
            });
        } else if untrained
            && self.saw_shared_files
            && (self.setup.sharing == Sharing::Untested || KnownError::AlreadyExists.is_in(&output))
        {
            self.end_trainings();
            self.launches.retain(|launch| launch.server.stack.len() == 1);
            self.setup.sharing = Sharing::Withheld;
            let outcome = self.run_with_retries(request)?;
            self.setup.sharing = if outcome.ready.is_some() { Sharing::Withheld } else { Sharing::Cleared };
            return Ok(outcome);
        } else {
            return Ok(outcome);
        }
        self.run_with_retries(request)
    }

    /// Fails if a trial has ended for lack of disk space. Its files must still be there.
    fn check_files(&mut self, outcome: &Outcome, request: &Request) -> Result<()> {
        self.files.read(&self.script, &self.protection, request.patched.is_some())?;
        if outcome.status.has_failed() {
            self.protection.disk().check()?;
            if tracebacks::lacked_disk_space(outcome, &request.log) {
                return Err(self.protection.disk().write_failed(&explain::output_tail(&request.log)));
            }
        }
        Ok(())
    }

    fn fresh_processes(&self) -> Option<Finding> {
        let (Blocks::Impossible(no_blocks), Some(no_forks)) = (&self.blocks, &self.unforked_because) else {
            return None;
        };
        let reason =
            if no_blocks == no_forks { no_forks.clone() } else { format!("{no_blocks}, and {no_forks}") };
        let message = format!("Each trial starts the script anew, which makes tuning slower: {reason}.");
        Some(Finding { code: "fresh-processes".into(), message })
    }

    /// Runs a trial with no knobs if the training loader has not been identified yet, since loader knobs
    /// cannot be applied before that. Gives its outcome if it fails.
    fn discover(&mut self, request: &Request) -> Result<Option<Outcome>> {
        let passed = self.script.placeholders();
        let on_loader = |name: &String| {
            !passed.contains(name) && knob::find(name).is_some_and(|knob| knob.stage != Some(Stage::Model))
        };
        if self.loader_key.is_some() || !request.config.keys().any(on_loader) {
            return Ok(None);
        }
        let mut plain = Request { probe: None, inspect: false, effort: Effort::PROBE, ..request.clone() };
        plain.config.retain(|name, _| passed.contains(name));
        plain.script.check_data = false;
        let outcome = self.run_with_shortcuts(&plain)?;
        if request.config.contains_key(knob::BATCH_SIZE) {
            // The script may have built its schedule from its own batch size.
            self.end_trainings();
        }
        Ok(self.loader_key.is_none().then_some(outcome))
    }
}

impl Runner for ScriptRunner {
    fn survey(&mut self, baseline: &Request) -> Result<Survey> {
        self.baseline = Some(baseline.config.clone());
        let outcome = self.run(baseline)?;
        let Some(ready) = outcome.ready.as_deref().filter(|_| outcome.rate.is_some()) else {
            return Err(explain::baseline_failed(
                &self.script.filled(&baseline.config).0,
                &outcome,
                &baseline.log,
                &self.protection,
            ));
        };
        if self.device != DeviceId::Auto && self.device.kind() != ready.device.id.kind() {
            let reason =
                ready.device.cpu_reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            return Err(bad_input!(
                "the device is set to {}, but the script trains on {}{reason}",
                self.device,
                ready.device.id
            ));
        }
        card::check_choice(&self.device, &ready.device, &self.script.filled(&baseline.config).0)?;
        // Now, so that the search's first trial starts as soon as any other.
        if let Some(mut launch) = self.launches.pop_if(|launch| launch.training.is_none())
            && self.prepare(&mut launch, &Request { deadline: None, ..baseline.clone() })?.is_ok()
        {
            self.launches.push(launch);
        }
        let passed = self.script.placeholders();
        let (mut current, mut inert) = (ready.effective.clone(), ready.inert.clone());
        current.retain(|name, _| !passed.contains(name) || !inert.contains_key(name));
        inert.retain(|name, _| !passed.contains(name));
        let findings = self.fresh_processes().into_iter();
        let (device, findings, protection) =
            (ready.device.clone(), findings.collect(), Some(self.protection.describe()));
        Ok(Survey { device, current, inert, protection, findings, baseline: Some(outcome), machine: None })
    }

    fn run(&mut self, request: &Request) -> Result<Outcome> {
        if request.probe == Some(Probe::Validation) && self.protection.is_partial() {
            let why = "it would hurry the script to its saving, which `redirect` covers only in part";
            return Ok(Outcome::failed(Status::Unsupported, why));
        }
        let mut began = Instant::now();
        self.started = None;
        let mut outcome = outside_stop::repeat_if_stopped(|| {
            began = Instant::now();
            let mut outcome = match (self.discover(request)?, &request.patched) {
                (Some(failure), _) => failure,
                (None, Some(proposal)) => self.run_patched(request, proposal)?,
                (None, None) => self.run_with_shortcuts(request)?,
            };
            tracebacks::explain(&mut outcome, &request.log);
            Ok(outcome)
        })?;
        if let Some(ready) = outcome
            .ready
            .as_mut()
            .filter(|ready| ready.device.id.is_cuda() && self.device.card_number().is_some())
        {
            // The script sees the chosen card as its only one.
            ready.device.id.clone_from(&self.device);
        }
        outcome.findings.extend(self.fell_back.take());
        self.files.add_to(&mut outcome);
        self.started.take().inspect(|started| started.add_to(&mut outcome));
        let launches = std::mem::take(&mut self.uncounted_launches);
        Ok(Outcome { wall_s: began.elapsed().as_secs_f64(), launches, ..outcome })
    }

    fn free_device(&mut self) {
        self.end_trainings();
    }
}
