//! Starts and ends the processes that train: forks of a launch where that is safe, and else launches.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::launch::{Launch, Training};
use super::server::{Parked, Server};
use super::{ScriptRunner, blocks, explain, processes, submission};
use crate::protocol::control::{MOUNT_FAILED_EXIT_CODE, Order, Started};
use crate::protocol::data_check::Cache;
use crate::protocol::trial::{Extent, Start};
use crate::runner::Request;
use crate::runner::ranks::OtherRanks;
use crate::space::{Config, Value, knob};
use crate::trial::{Outcome, Status};
use crate::workload::{MOST_LAUNCHES, Script};

/// A later fork point is worth running the script's set-up once more if it saves this much.
const WORTH_ADVANCING_S: f64 = 0.25;

/// Making this many bytes of files again is taken to cost more than a launch.
const LARGE_SETUP_BYTES: u64 = 16 << 20;

const ENVIRONMENT: [(&str, &str); 9] = [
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
];
/// Lets `torch.cuda.is_available()` answer without starting CUDA, which no fork survives. A patched script
/// goes without it, since a line that starts CUDA too early must show in the proof.
const SPARE_CUDA: (&str, &str) = ("PYTORCH_NVML_BASED_CUDA_CHECK", "1");

impl ScriptRunner {
    /// The command with its placeholders filled, and what the harness is told.
    pub(super) fn start_for(&self, request: &Request, extent: Extent) -> (Script, Start) {
        let (script, config) = self.script.filled(&request.config);
        let mut start = Start { config, ..request.start() };
        let passed = |name: &str| request.config.get(name).filter(|_| !start.config.contains_key(name));
        start.script.batch_size = passed(knob::BATCH_SIZE).and_then(Value::as_int);
        (start.script.loader_key, start.script.extent) = (self.loader_key.clone().flatten(), extent);
        if knob::caches_samples(&start.config) {
            (start.script.cache, start.script.cache_hits) = (Some(Cache::Shared), None);
        }
        (script, start)
    }

    /// Runs `extent` of the script in a new process. One that then waits for blocks is in the last launch.
    pub(super) fn start_process(&mut self, request: &Request, extent: Extent) -> Result<Outcome> {
        let ((script, start), began) = (self.start_for(request, extent), Instant::now());
        let mut launch = self.launch_for(script, request)?;
        launch.other_ranks.begin(request, &start)?;
        self.saw_shared_files = launch.server.stack.len() > 1;
        self.mount_failed = false;
        loop {
            let parked = match self.prepare(&mut launch, request)? {
                Ok(parked) => parked,
                Err(outcome) => return self.check_files(&outcome, request).map(|()| *outcome),
            };
            let Launch { server, other_ranks, .. } = &mut launch;
            self.unforked_because = self.no_forks.clone().or(parked.obstacle);
            let forked = self.unforked_because.is_none();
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
            let view = forked.then_some((&self.protection, &stack[..]));
            let (mut outcome, notes) = server.trial(request, start.clone(), other_ranks, view)?;
            self.check_files(&outcome, request)?;
            outcome.startup_s = outcome.startup_s.map(|startup_s| startup_s + waited_s);
            outcome.launch_s = if forked { waited_s } else { 0.0 };
            if let Some(check) = &notes.no_cuda
                && self.cuda_outside.calls_for_retry(check, &server.script, &self.protection)?
            {
                drop((launch, notes));
                return self.start_process(request, extent);
            }
            if outcome.status == Status::Crashed && outcome.ready.is_none() && notes.started.is_none() {
                if other_ranks.child_trains {
                    self.launchers = server.released + 1;
                    drop((launch, notes));
                    return self.start_process(request, extent);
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
            if let (Some(started), Some(ready)) = (notes.started.clone(), &outcome.ready) {
                self.learn(started, &start.config, ready.loader_key.clone());
            }
            let own_layers = [&stack[0], &launch.server.stack[0]];
            let has_large_setup = outcome.saved_bytes.is_some()
                && !self.setup.has_contributors()
                && own_layers.iter().any(|layer| layer.bytes() > LARGE_SETUP_BYTES);
            launch.training = Some(Training {
                has_large_setup,
                notes,
                stack,
                forked,
                forked_at: since,
                fixed: blocks::fixed(&start.config),
                restart_s: began.elapsed().as_secs_f64() - outcome.launch_s,
                saved_bytes: outcome.saved_bytes.unwrap_or(0),
                blocks: 0,
                idle_bytes: None,
            });
            self.launches.push(launch);
            if outcome.saved_bytes.is_none() {
                self.end_training(self.launches.len() - 1);
            }
            return Ok(outcome);
        }
    }

    pub(super) fn end_trainings(&mut self) {
        (0..self.launches.len()).rev().for_each(|index| self.end_training(index));
    }

    /// Kills a launch's training process, and sorts the files that it wrote. The launch stays only if it
    /// can fork another.
    pub(super) fn end_training(&mut self, index: usize) {
        let Some(mut training) = self.launches[index].training.take() else { return };
        let server = &mut self.launches[index].server;
        let (script, launch_layer) = (server.script.clone(), server.stack[0].clone());
        if training.forked {
            server.end_trial(&mut training.notes);
        }
        if !training.forked || server.parked.is_none() {
            self.launches.remove(index);
        }
        let began_at = training.notes.started.as_ref().map(|started| started.began_at);
        drop(training.notes);
        // All processes have one temporary folder.
        if self.trainings().next().is_none() {
            self.protection.clear_temporary_files(began_at.unwrap_or(training.forked_at));
        }
        if let Some(began_at) = began_at {
            self.setup.keep(&script, training.forked.then_some(&launch_layer), &training.stack[0], began_at);
        }
    }

    /// Anything from outside may have killed a process that was waiting.
    pub(super) fn forget_ended_launches(&mut self) {
        for index in (0..self.launches.len()).rev() {
            if self.launches[index].has_lost_its_training() {
                self.end_training(index);
            }
        }
        self.launches.retain_mut(|launch| launch.server.is_running());
    }

    pub(super) fn learn(&mut self, started: Started, config: &Config, loader_key: Option<String>) {
        if self.loader_key.is_none() {
            self.advance = started.avoidable_s > WORTH_ADVANCING_S;
            self.loader_key = Some(loader_key);
            // The compiler's modules start threads and change torch, which other trials must not inherit.
            if config.get(knob::COMPILE).is_none_or(|mode| *mode == Value::Bool(false)) {
                self.late_imports = started.modules;
            }
        }
    }

    /// One that has no training process.
    fn launch_for(&mut self, script: Script, request: &Request) -> Result<Launch> {
        self.forget_ended_launches();
        if self.trainings().any(|training| training.has_large_setup) {
            self.end_trainings();
        }
        let is_free = |launch: &Launch| launch.server.script == script && launch.training.is_none();
        let leaves_memory = |launch: &Launch| launch.pid().is_some_and(processes::has_memory_for_another);
        while !self.launches.iter().any(is_free)
            && (self.launches.len() >= MOST_LAUNCHES || !self.launches.iter().all(leaves_memory))
        {
            match self.launches[0].training {
                Some(_) => self.end_training(0),
                None => drop(self.launches.remove(0)),
            }
        }
        if let Some(index) = self.launches.iter().position(is_free) {
            return Ok(self.launches.remove(index));
        }
        let mut command = self.package.command(&script, &self.device)?;
        command.envs(ENVIRONMENT).env("AUTOTUNE_SEED", request.seed.to_string());
        command.envs(request.patched.is_none().then_some(SPARE_CUDA));
        script.let_start_ranks(&mut command);
        self.files.attach(&mut command, &script);
        submission::forbid(&mut command, self.package.path())?;
        if script.variable("PYTHONHASHSEED").is_none() {
            // A vocabulary that is built from a set must come out the same in every launch.
            command.env("PYTHONHASHSEED", "0");
        }
        let mut stack = self.setup.stack(self.protection.new_layer()?, &[]);
        let mark = self.protection.notes_folder().join(format!("launch-{}", stack[0]));
        self.package.hold_back_launcher(&mut command, &mark);
        if let Some(proposal) = &request.patched {
            stack.insert(1, self.patched_layer(proposal, &mut command)?);
        }
        let (other_ranks, harness) = (OtherRanks::open()?, self.package.path());
        let server =
            Server::launch(command, script, stack, &self.protection, harness, &other_ranks, &request.log)?;
        self.uncounted_launches += 1;
        Ok(Launch { server, other_ranks, training: None })
    }

    /// Brings the server as close to the first step as earlier trials have shown to be possible.
    pub(super) fn prepare(
        &mut self,
        launch: &mut Launch,
        request: &Request,
    ) -> Result<Result<Parked, Box<Outcome>>> {
        let Launch { server, other_ranks, .. } = launch;
        loop {
            let parked = server.park(request, other_ranks)?;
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
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
