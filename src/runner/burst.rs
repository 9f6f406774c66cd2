//! Follows one connected worker from its first step until the meter has seen enough.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::attempt::{AttemptEnd, TrialAttempt};
use super::gpu_log::GpuLog;
use super::ranks::OtherRanks;
use super::sustain::Sustained;
use super::usage::{self, UsageSnapshot};
use super::watchdog::Watchdog;
use super::{Request, afterwards, interrupt, rank_totals, readback};
use crate::error::Interrupted;
use crate::machine::gpu;
use crate::platform::link::{Link, Received};
use crate::protocol::proof;
use crate::protocol::trial::{
    self as protocol, Command, Event, Extent, Loader, Phases, Probe, Ready, Shortcut, Start, Step,
};
use crate::space::{Value, knob};
use crate::trial::meter::{Meter, Next, Timing};
use crate::trial::{Outcome, Status, Usage, periodic, rounds};

/// Reports how the worker ended, waiting up to the given time for it to do so.
pub type WaitForExit<'a> = &'a mut dyn FnMut(Duration) -> Option<ExitStatus>;

/// How long a worker may take to exit once it has closed its socket.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends `start` and gathers the trial. The caller kills the worker afterwards.
pub fn drive(
    link: &mut Link,
    start: Start,
    mut other_ranks: Option<&mut OtherRanks>,
    mut watchdog: Watchdog,
    exit: WaitForExit,
) -> Result<TrialAttempt> {
    link.send(&Command::Start(Box::new(start.clone())))?;
    let mut burst = Burst {
        seen: Outcome { block: start.script.extent == Extent::Block, ..Outcome::default() },
        start,
        pid: None,
        other_ranks: other_ranks.as_deref_mut(),
        meter: None,
        snapshot: None,
        gpu: None,
        sustained: watchdog.request.sustain.map(Sustained::new),
        syncing: false,
        ending: AttemptEnd::Stopped,
        shortcuts: Vec::new(),
        phases: Vec::new(),
    };
    let ending = loop {
        match watchdog.overdue() {
            Err(error) if error.is::<Interrupted>() && burst.is_sustaining() => break ended("interrupted"),
            Err(error) => return Err(error),
            Ok(Some(late)) => break late,
            Ok(None) => {}
        }
        if let Some(fault) = burst.rank_failure()? {
            break fault;
        }
        if burst.seen.ready.is_none()
            && burst.other_ranks.as_ref().is_some_and(|other_ranks| other_ranks.child_trains)
        {
            break TrialAttempt::failed(Status::Crashed, "another process does the training");
        }
        match link.receive() {
            Received::Message(event) => {
                watchdog.note_message();
                if let Some(ending) = burst.take(event, link, &watchdog)? {
                    break ending;
                }
            }
            // Orphaned loader processes can keep a dead worker's socket open.
            Received::Nothing if exit(Duration::ZERO).is_none() => {}
            Received::Nothing | Received::Closed => {
                let exit = exit(EXIT_TIMEOUT);
                // A scheduler's SIGTERM reaches the worker too, which is no fault of the trial's.
                interrupt::check()?;
                break burst.after_exit(exit, watchdog.request);
            }
            Received::Garbled(why) => {
                break TrialAttempt::failed(
                    Status::Crashed,
                    format!("unreadable message from the worker: {why}"),
                );
            }
        }
    };
    // When another rank fails, rank 0 fails too. The other rank's error is the real cause.
    let ending = burst.rank_failure()?.filter(|_| ending.outcome.status.has_failed()).unwrap_or(ending);
    let (mut attempt, request) = (burst.close(ending), watchdog.request);
    let outcome = &mut attempt.outcome;
    let times_exit = request.times_exit && !outcome.block;
    if let Some(schedule) = outcome.schedule.as_mut().filter(|seen| seen.complete && times_exit) {
        let began = Instant::now();
        schedule.exit_s = exit(EXIT_TIMEOUT).map(|_| began.elapsed().as_secs_f64());
    }
    if let Some(side) =
        outcome.side.as_mut().filter(|side| side.ending == proof::SideEnd::Script && times_exit)
    {
        let began = Instant::now();
        let status = exit(EXIT_TIMEOUT);
        let took_s = began.elapsed().as_secs_f64();
        side.exit = status.map(|status| proof::Exit { took_s, succeeded: status.success() });
    }
    let (is_measured, is_inspected) = (outcome.rate.is_some(), outcome.inspection.is_some());
    let has_loader = outcome.ready.as_ref().is_some_and(|ready| ready.loader_key.is_some());
    if request.inspect && is_measured && !is_inspected {
        afterwards::inspect(link, &mut attempt, request)?;
    }
    if request.script.check_data && request.probe.is_none() && is_measured && has_loader {
        afterwards::check_data(link, other_ranks, &mut attempt, request)?;
    }
    Ok(watchdog.stamp(attempt))
}

fn ended(why: &str) -> TrialAttempt {
    Outcome { message: Some(why.to_owned()), ..Outcome::default() }.into()
}

/// What has arrived so far.
struct Burst<'a> {
    start: Start,
    pid: Option<u32>,
    other_ranks: Option<&'a mut OtherRanks>,
    seen: Outcome,
    ending: AttemptEnd,
    shortcuts: Vec<Shortcut>,
    meter: Option<Meter>,
    snapshot: Option<UsageSnapshot>,
    gpu: Option<GpuLog>,
    sustained: Option<Sustained>,
    /// A `Sync` is on its way.
    syncing: bool,
    /// Each split of the steps, with the number of steps that had arrived before it.
    phases: Vec<(usize, Phases)>,
}

impl Burst<'_> {
    fn rank_failure(&mut self) -> Result<Option<TrialAttempt>> {
        self.other_ranks.as_mut().map_or(Ok(None), |other_ranks| other_ranks.poll())
    }

    /// The worker, then any other ranks.
    fn pids(&self) -> Vec<u32> {
        self.pid
            .into_iter()
            .chain(self.other_ranks.iter().flat_map(|other_ranks| other_ranks.pids()))
            .collect()
    }

    /// The factor from the samples that this worker counts to those of all ranks together.
    fn copies(&self) -> u64 {
        if self.seen.counts_samples() { self.seen.rank_count() } else { 1 }
    }

    fn tell_all(&mut self, link: &mut Link, command: &Command) -> Result<()> {
        link.send(command)?;
        self.other_ranks.as_mut().map_or(Ok(()), |other_ranks| other_ranks.send(command))
    }

    fn is_sustaining(&self) -> bool {
        self.sustained.as_ref().is_some_and(Sustained::has_begun)
    }

    /// Gives the trial's status, rate and message once it is over.
    fn take(&mut self, event: Event, link: &mut Link, watchdog: &Watchdog) -> Result<Option<TrialAttempt>> {
        match event {
            Event::Hello { protocol, pid } => {
                check_version(protocol)?;
                self.pid = Some(pid);
            }
            // Nothing is timed on the way to the first update.
            Event::Ready(_) | Event::Steps { .. } if self.start.script.extent == Extent::FirstUpdate => {}
            Event::LoopFound { saved_bytes } => {
                self.ending = AttemptEnd::AtFirstUpdate { saved_bytes };
                return Ok(Some(TrialAttempt::default()));
            }
            Event::LoopEnded => {
                let ending = self.after_exit(Some(ExitStatus::default()), watchdog.request);
                return Ok(Some(TrialAttempt { outside_stop: None, ..ending }));
            }
            Event::Ready(mut ready) => {
                let ranks = ready.other_ranks.saturating_add(1);
                if let Some(samples) =
                    ready.loader.as_mut().and_then(|loader| loader.samples_per_epoch.as_mut())
                {
                    *samples = samples.saturating_mul(ranks);
                }
                let mismatch = readback::mismatch(&self.start.config, &ready);
                // A validation probe ends by itself.
                let is_timed = self.start.probe != Some(Probe::Validation);
                self.meter = is_timed.then(|| meter(&ready, watchdog.request));
                self.seen.periodic =
                    self.meter.as_ref().map(|meter| meter.periodic.clone()).filter(|work| !work.is_empty());
                if self.gpu.is_none() && self.sustained.is_none() {
                    self.gpu = gpu::sensor(&ready.device, self.pid).map(GpuLog::start);
                }
                self.seen.ready = Some(ready);
                // A probe leaves out the half in which some knobs act.
                let mismatch = mismatch.filter(|_| self.start.probe.is_none());
                return Ok(mismatch.map(|why| TrialAttempt::failed(Status::Unsupported, why)));
            }
            Event::Steps { steps } if !steps.iter().all(Step::is_possible) => {
                return Ok(Some(TrialAttempt::failed(
                    Status::Crashed,
                    "the worker reported impossible timings",
                )));
            }
            Event::Steps { steps } => return self.take_steps(steps, link, watchdog),
            Event::Losses { values } => self.seen.losses.extend(values),
            Event::GpuMemory { peak_bytes, allocated_bytes } => {
                self.seen.usage.peak_gpu_bytes = Some(peak_bytes);
                self.seen.usage.allocated_gpu_bytes = allocated_bytes;
            }
            Event::Phases(phases) => self.phases.push((self.seen.steps.len(), phases)),
            Event::Profile(profile) => self.seen.profile = Some(profile),
            Event::TookShortcut { kind } => self.shortcuts.push(kind),
            Event::DataCheck(check) => self.seen.data_check = Some(check),
            Event::Rounding(check) => {
                self.seen.rounding.retain(|earlier| earlier.knob != check.knob);
                self.seen.rounding.push(check);
            }
            Event::Finished { schedule, hurried_steps_s } => {
                self.seen.periodic = periodic::find_in_epochs(&hurried_steps_s);
                let (rate, reading) = rounds::reading(&self.seen.steps, &schedule.cuts).unzip();
                self.seen.schedule = Some(schedule);
                let status = if rate.is_some() { Status::Ok } else { Status::Unsupported };
                return Ok(Some(Outcome { status, rate, reading, ..Outcome::default() }.into()));
            }
            Event::SpanTimed => {
                let peak_bytes = usage::peak_bytes(&self.pids());
                self.seen.usage.peak_host_bytes = self.seen.usage.peak_host_bytes.max(peak_bytes);
            }
            Event::Side(side) => {
                self.seen.startup_s = Some((watchdog.elapsed_s() - side.elapsed_s).max(0.0));
                self.seen.side = Some(side);
                return Ok(Some(TrialAttempt::default()));
            }
            Event::Learning(progress) => {
                let is_over =
                    self.seen.curve.get_or_insert_default().take(progress, &watchdog.request.run_limits);
                return Ok(is_over.then(TrialAttempt::default));
            }
            Event::Finding(finding) => self.seen.findings.push(finding),
            Event::Inspection(found) => self.seen.inspection = Some(found),
            Event::Failed { kind, message } => return Ok(Some(TrialAttempt::failed(kind.into(), message))),
            Event::Prepared { .. } | Event::Stopping { .. } | Event::Stopped => {
                return Ok(Some(TrialAttempt::failed(Status::Crashed, "the worker did not train")));
            }
        }
        Ok(None)
    }

    fn take_steps(
        &mut self,
        mut steps: Vec<Step>,
        link: &mut Link,
        watchdog: &Watchdog,
    ) -> Result<Option<TrialAttempt>> {
        let copies = self.copies();
        steps.iter_mut().for_each(|step| step.samples = step.samples.saturating_mul(copies));
        let pids = self.pids();
        if self.seen.steps.is_empty() {
            let trained_s: f64 = steps.iter().map(|step| step.duration_s).sum();
            self.seen.startup_s = Some((watchdog.elapsed_s() - trained_s).max(0.0));
        }
        if self.snapshot.is_none() || steps.iter().any(|step| step.one_off) {
            self.snapshot = Some(UsageSnapshot::take(&pids));
        }
        if let (Some(sustained), Some(ready)) = (&mut self.sustained, &self.seen.ready) {
            let over = sustained.take(&steps, &pids, &ready.device);
            if Timing::of(ready) == Timing::OnRequest && sustained.is_due_to_sync() {
                self.tell_all(link, &Command::Sync { step: 0, stride: 1 })?;
            }
            let room = protocol::COMPARED_STEPS.saturating_sub(self.seen.steps.len());
            self.seen.steps.extend(steps.into_iter().take(room));
            return Ok(over.then(TrialAttempt::default));
        }
        self.syncing &= !steps.iter().any(|step| step.synced);
        self.seen.steps.extend(steps);
        let Some(meter) = &self.meter else { return Ok(None) };
        let (status, rate, reading) = match meter.assess(&self.seen.steps) {
            Next::Sync { step, stride } if !self.syncing => {
                self.syncing = true;
                return self.tell_all(link, &Command::Sync { step, stride }).map(|()| None);
            }
            Next::Wait | Next::Sync { .. } => return Ok(None),
            Next::Done(rate, reading) => (Status::Ok, rate, reading),
            Next::Pruned(rate, reading) => (Status::Pruned, rate, reading),
        };
        let message = meter.rival.filter(|_| status == Status::Pruned);
        let message = message
            .map(|rival| format!("cut short: {:.1}x slower than the best so far", rival.per_s / rate.per_s));
        let (rate, reading) = (Some(rate), Some(reading));
        Ok(Some(Outcome { status, message, rate, reading, ..Outcome::default() }.into()))
    }

    fn after_exit(&mut self, exit: Option<ExitStatus>, request: &Request) -> TrialAttempt {
        if exit.is_some_and(|exit| exit.success()) {
            self.ending = AttemptEnd::RanOut;
        }
        let finished = self.meter.as_ref().filter(|_| self.ending == AttemptEnd::RanOut);
        if finished.is_some() && self.is_sustaining() {
            return ended("training ended by itself");
        }
        match finished.and_then(|meter| meter.salvage(&self.seen.steps)) {
            Some((rate, reading)) => {
                let message = Some(format!("training ended by itself after {} steps", self.seen.steps.len()));
                Outcome { message, rate: Some(rate), reading: Some(reading), ..Outcome::default() }.into()
            }
            None => TrialAttempt::exited(exit, &request.log),
        }
    }

    fn close(mut self, last: TrialAttempt) -> TrialAttempt {
        let Outcome { status, message, rate, reading, .. } = last.outcome;
        if let Some(usage) = self.snapshot.as_ref().map(|snapshot| snapshot.usage_since(&self.pids())) {
            let Usage { peak_gpu_bytes, allocated_gpu_bytes, .. } = self.seen.usage;
            self.seen.usage = Usage { peak_gpu_bytes, allocated_gpu_bytes, ..usage };
        }
        if let Some((gpu, reading)) = self.gpu.zip(reading.as_ref()) {
            let timed_s = self.seen.steps[reading.steps.start..].iter().map(|step| step.duration_s).sum();
            self.seen.usage =
                gpu.close(Duration::try_from_secs_f64(timed_s).unwrap_or_default(), self.seen.usage);
        }
        self.seen.losses.truncate(protocol::COMPARED_STEPS);
        self.seen.phases =
            reading.as_ref().and_then(|timed| rank_totals::phases_from(timed.steps.start, &self.phases));
        let outcome = Outcome { status, message, rate, reading, ..self.seen };
        let outcome = match self.sustained {
            Some(sustained) => sustained.close(outcome),
            None => outcome,
        };
        // Validation need not run on every rank, nor in step.
        let outcome = match self.other_ranks.filter(|_| self.start.probe != Some(Probe::Validation)) {
            Some(other_ranks) if outcome.side.is_none() => other_ranks.complete(outcome),
            _ => outcome,
        };
        TrialAttempt { outcome, ending: self.ending, shortcuts: self.shortcuts, ..last }
    }
}

pub fn check_version(protocol: u32) -> Result<()> {
    anyhow::ensure!(
        protocol == protocol::VERSION,
        "the worker speaks protocol {protocol} and autotune speaks {}; install both from one release",
        protocol::VERSION
    );
    Ok(())
}

fn meter(ready: &Ready, request: &Request) -> Meter {
    let mut loader = ready.loader.clone().unwrap_or_default();
    if request.probe.is_some_and(Probe::replays) {
        loader = Loader { wave: loader.accumulation.unwrap_or(loader.wave), ..Loader::default() };
    }
    Meter {
        effort: request.effort,
        rival: request.rival,
        loader,
        persistent_workers: ready.effective.get(knob::PERSISTENT_WORKERS) == Some(&Value::Bool(true)),
        timing: Timing::of(ready),
        first_collecting_s: ready.collecting.as_ref().map(|collecting| collecting.first_s),
        // The loader probe does not run the script's loop.
        periodic: if request.probe == Some(Probe::Loader) { Vec::new() } else { request.periodic.clone() },
    }
}
