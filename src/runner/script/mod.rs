//! Runs trials of the user's own script through the Python harness.
//!
//! The command is launched once for each set of placeholder values. It stops just before it
//! trains, and trials are forked from there. Where that is unsafe, each trial is a launch.

mod card;
mod explain;
mod file_watch;
mod interpreter;
mod package;
mod processes;
mod protect;
mod real;
mod server;
mod setup;
mod submission;
mod tracebacks;

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;

use self::card::CudaOutside;
use self::file_watch::FileWatch;
pub use self::interpreter::describe_python;
use self::package::Package;
use self::protect::Protection;
pub use self::protect::{ProtectionKind, ProtectionSummary, protection_for};
pub use self::real::run_for_real;
use self::server::{Parked, Server};
use self::setup::{SharedSetup, Sharing};
use super::outside_stop;
use super::ranks::OtherRanks;
use super::{Request, Runner, Survey};
use crate::device::DeviceId;
use crate::error::bad_input;
use crate::known_errors::KnownError;
use crate::protocol::control::{MOUNT_FAILED_EXIT_CODE, Order, Started};
use crate::protocol::trial::{Finding, Probe, Start};
use crate::space::{Config, Stage, Value, knob};
use crate::trial::meter::Effort;
use crate::trial::{Outcome, OutsideStop, Status};
use crate::workload::Script;

/// Enough for a baseline and two rivals whose placeholders differ.
const MOST_SERVERS: usize = 3;
/// A later fork point is worth running the script's set-up once more if it saves this much.
const WORTH_ADVANCING_S: f64 = 0.25;
/// Set to `0`, it makes every trial a fresh process.
const FORK_VARIABLE: &str = "AUTOTUNE_FORK";

const ENVIRONMENT: [(&str, &str); 10] = [
    ("WANDB_MODE", "disabled"),
    ("SWANLAB_MODE", "disabled"),
    ("NEPTUNE_MODE", "debug"),
    ("CLEARML_OFFLINE_MODE", "1"),
    ("COMET_START_ONLINE", "0"),
    ("MLFLOW_TRACKING_URI", "mlruns"),
    ("MLFLOW_ALLOW_FILE_STORE", "true"),
    ("DISABLE_MLFLOW_INTEGRATION", "TRUE"),
    // A trial is killed at its end, so its output must not wait in a buffer.
    ("PYTHONUNBUFFERED", "1"),
    // Lets `torch.cuda.is_available()` answer without starting CUDA, which no fork survives.
    ("PYTORCH_NVML_BASED_CUDA_CHECK", "1"),
];

pub struct ScriptRunner {
    /// The most recently used comes last. This field is declared first so that it is dropped before the
    /// layers and the harness, which the servers use.
    servers: Vec<Server>,
    other_ranks: OtherRanks,
    setup: SharedSetup,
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
    /// Why the latest trial was not forked.
    fresh_because: Option<String>,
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
        Ok(Self {
            servers: Vec::new(),
            other_ranks: OtherRanks::open()?,
            setup: SharedSetup::default(),
            files: FileWatch::open(script, &protection)?,
            protection,
            package: Package::unpack()?,
            script: script.clone(),
            device: device.clone(),
            loader_key: None,
            late_imports: Vec::new(),
            advance: false,
            launchers: 0,
            no_forks: script
                .variable(FORK_VARIABLE)
                .is_some_and(|value| value == "0")
                .then(|| format!("{FORK_VARIABLE} is 0")),
            fresh_because: None,
            cuda_outside: CudaOutside::default(),
            saw_shared_files: false,
            mount_failed: false,
            fell_back: None,
        })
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
            self.servers.clear();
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
            self.servers.retain(|server| server.stack.len() == 1);
            self.setup.sharing = Sharing::Withheld;
            let outcome = self.run_with_retries(request)?;
            self.setup.sharing = if outcome.ready.is_some() { Sharing::Withheld } else { Sharing::Cleared };
            return Ok(outcome);
        } else {
            return Ok(outcome);
        }
        self.run_with_retries(request)
    }

    fn attempt(&mut self, request: &Request) -> Result<Outcome> {
        self.protection.disk().check()?;
        let (script, config) = self.script.filled(&request.config);
        let start = Start { config, ..request.start() };
        let began = Instant::now();
        self.other_ranks.begin(request, &start, self.loader_key.clone().flatten())?;
        let mut server = self.server_for(script, request)?;
        self.saw_shared_files = server.stack.len() > 1;
        self.mount_failed = false;
        loop {
            let parked = match self.prepare(&mut server, request)? {
                Ok(parked) => parked,
                Err(outcome) => return self.check_files(&outcome, request).map(|()| *outcome),
            };
            self.fresh_because = self.no_forks.clone().or(parked.obstacle);
            let forked = self.fresh_because.is_none();
            if !forked && self.advance && server.advanced {
                // The later fork point is of no use, so the next launch keeps the earlier one.
                self.advance = false;
            }
            let stack = if forked {
                self.setup.stack(self.protection.new_layer()?, &server.stack)
            } else {
                server.stack.clone()
            };
            self.saw_shared_files |= forked && stack.len() > 2;
            let (waited_s, since) = (began.elapsed().as_secs_f64(), now());
            let key = self.loader_key.clone().flatten();
            let (mut outcome, notes) = server.trial(
                request,
                start.clone(),
                &mut self.other_ranks,
                key.as_deref(),
                forked.then_some((&self.protection, &stack)),
            )?;
            self.check_files(&outcome, request)?;
            outcome.startup_s = outcome.startup_s.map(|startup_s| startup_s + waited_s);
            if let Some(check) = &notes.no_cuda
                && self.cuda_outside.calls_for_retry(check, &server.script, &self.protection)?
            {
                drop(server);
                processes::remove_shared_batches(&notes.workers);
                return self.attempt(request);
            }
            if outcome.status == Status::Crashed && outcome.ready.is_none() {
                if self.other_ranks.child_trains {
                    self.launchers = server.released + 1;
                    drop(server);
                    return self.attempt(request);
                }
                self.mount_failed =
                    forked && notes.exit.and_then(|exit| exit.code()) == Some(MOUNT_FAILED_EXIT_CODE);
                let clean = notes.exit.filter(|exit| exit.success());
                if server.has_launcher()
                    && if forked { clean.is_some() } else { notes.exit.is_none() && server.is_running() }
                {
                    server.move_on()?;
                    continue;
                }
                outcome = clean.map_or(outcome, |exit| explain::ended_untrained(exit, &request.log));
            }
            let (script, launch) = (server.script.clone(), server.stack[0].clone());
            // A trial that ran in the launch itself is killed here, before its files are sorted.
            let server = Some(server).filter(|server| forked && server.parked.is_some());
            processes::remove_shared_batches(&notes.workers);
            self.protection
                .clear_temporary_files(notes.started.as_ref().map_or(since, |started| started.began_at));
            if let (Some(started), Some(ready)) = (notes.started, &outcome.ready) {
                self.setup.keep(&script, forked.then_some(&launch), &stack[0], started.began_at);
                self.learn(started, &start.config, ready.loader_key.clone());
            }
            self.servers.extend(server);
            return Ok(outcome);
        }
    }

    /// Fails if a trial has ended for lack of disk space. Its files must still be there.
    fn check_files(&mut self, outcome: &Outcome, request: &Request) -> Result<()> {
        self.files.read(&self.script, &self.protection)?;
        if outcome.status.has_failed() {
            self.protection.disk().check()?;
            if tracebacks::lacked_disk_space(outcome, &request.log) {
                return Err(self.protection.disk().write_failed(&explain::output_tail(&request.log)));
            }
        }
        Ok(())
    }

    fn learn(&mut self, started: Started, config: &Config, loader_key: Option<String>) {
        if self.loader_key.is_none() {
            self.advance = started.avoidable_s > WORTH_ADVANCING_S;
            self.loader_key = Some(loader_key);
            // The compiler's modules start threads and change torch, which other trials must not inherit.
            if config.get(knob::COMPILE).is_none_or(|mode| *mode == Value::Bool(false)) {
                self.late_imports = started.modules;
            }
        }
    }

    fn server_for(&mut self, script: Script, request: &Request) -> Result<Server> {
        self.servers.retain_mut(Server::is_running);
        if let Some(index) = self.servers.iter().position(|server| server.script == script) {
            return Ok(self.servers.remove(index));
        }
        let leaves_memory = |server: &Server| {
            server.parked.as_ref().is_some_and(|parked| processes::has_memory_for_another(parked.pid))
        };
        while self.servers.len() >= MOST_SERVERS || !self.servers.iter().all(leaves_memory) {
            self.servers.remove(0);
        }
        let mut command = self.package.command(&script, &self.device)?;
        command.envs(ENVIRONMENT).env("AUTOTUNE_SEED", request.seed.to_string());
        script.let_start_ranks(&mut command);
        self.files.attach(&mut command, &script);
        submission::forbid(&mut command, self.package.path())?;
        if script.variable("PYTHONHASHSEED").is_none() {
            // A vocabulary that is built from a set must come out the same in every launch.
            command.env("PYTHONHASHSEED", "0");
        }
        let stack = self.setup.stack(self.protection.new_layer()?, &[]);
        Server::launch(
            command,
            script,
            stack,
            &self.protection,
            self.package.path(),
            &self.other_ranks,
            &request.log,
        )
    }

    /// Brings the server as close to the first step as earlier trials have shown to be possible.
    fn prepare(&mut self, server: &mut Server, request: &Request) -> Result<Result<Parked, Box<Outcome>>> {
        loop {
            let parked = server.park(request, &mut self.other_ranks)?;
            if parked.is_ok() && server.released < self.launchers {
                server.move_on()?;
                continue;
            }
            let forkable =
                self.no_forks.is_none() && parked.as_ref().is_ok_and(|parked| parked.obstacle.is_none());
            if !forkable && server.preloaded && parked.is_ok() {
                // A preloaded module has started a thread, so the next launch goes without.
                self.late_imports.clear();
            }
            match &self.loader_key {
                Some(Some(loader_key)) if forkable && self.advance && !server.advanced => {
                    server.advanced = true;
                    server.order(&Order::Advance { loader_key: loader_key.clone() })?;
                }
                _ if forkable && !self.late_imports.is_empty() && !server.preloaded => {
                    server.preloaded = true;
                    server.order(&Order::Preload { modules: self.late_imports.clone() })?;
                }
                _ => return Ok(parked),
            }
        }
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
        let outcome = self.run_with_retries(&plain)?;
        Ok(self.loader_key.is_none().then_some(outcome))
    }
}

impl Runner for ScriptRunner {
    fn survey(&mut self, baseline: &Request) -> Result<Survey> {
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
        if let Some(mut server) = self.servers.pop()
            && self.prepare(&mut server, &Request { deadline: None, ..baseline.clone() })?.is_ok()
        {
            self.servers.push(server);
        }
        let passed = self.script.placeholders();
        let (mut current, mut inert) = (ready.effective.clone(), ready.inert.clone());
        current.retain(|name, _| !passed.contains(name) || !inert.contains_key(name));
        inert.retain(|name, _| !passed.contains(name));
        let findings = self.fresh_because.iter().map(|reason| Finding {
            code: "fresh-processes".into(),
            message: format!("Each trial starts the script anew, which makes tuning slower: {reason}."),
        });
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
        let mut outcome = outside_stop::repeat_if_stopped(|| {
            began = Instant::now();
            let mut outcome = match self.discover(request)? {
                Some(failure) => failure,
                None => self.run_with_retries(request)?,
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
        Ok(Outcome { wall_s: began.elapsed().as_secs_f64(), ..outcome })
    }
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
