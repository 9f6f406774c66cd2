//! One launch of the user's command, with its ranks and the process that runs its blocks.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::protect::Layer;
use super::server::{Notes, Server};
use crate::error::OutOfTime;
use crate::platform::link::Link;
use crate::platform::proc;
use crate::protocol::trial::Start;
use crate::runner::attempt::Attempt;
use crate::runner::burst;
use crate::runner::ranks::OtherRanks;
use crate::runner::temporary_disk::TemporaryDisk;
use crate::runner::watchdog::Watchdog;
use crate::runner::{Request, log, stopping, usage};
use crate::space::{Config, knob};
use crate::trial::Status;

/// A block gets as long to stop as a new process would take to start, and this much more to undo itself.
const UNDO_TIMEOUT: Duration = Duration::from_secs(2);
/// At the end of a budget a block gets no more than this.
const LATE_STOP_TIMEOUT: Duration = Duration::from_millis(700);

pub struct Launch {
    /// Declared first so that it is dropped first, before the files that its processes use.
    pub server: Server,
    pub other_ranks: OtherRanks,
    pub training: Option<Training>,
}

/// A process that has stopped in its first update, and runs blocks.
pub struct Training {
    pub notes: Notes,
    /// The layers of its files, with its own first.
    pub stack: Vec<Layer>,
    pub forked: bool,
    /// When the process left the fork point, in seconds since 1970.
    pub forked_at: f64,
    /// See [`fixed_per_process`].
    pub fixed: Config,
    /// What another such process would take to start.
    pub restart_s: f64,
    pub saved_bytes: u64,
    pub blocks: usize,
    /// The process sees the set-up files of earlier ones.
    pub sees_setup_files: bool,
    /// The process has written much on its way, such as a download, which others see only once it has ended.
    pub has_large_setup: bool,
    /// The host memory that the process held once its first block was undone.
    pub idle_bytes: Option<u64>,
}

/// The values of the knobs that a process cannot take back.
pub fn fixed_per_process(config: &Config) -> Config {
    let mut fixed = config.clone();
    fixed.retain(|name, _| knob::FIXED_PER_PROCESS.contains(&name.as_str()));
    fixed
}

impl Training {
    /// What earlier blocks have left in host memory, such as the compiler's modules.
    fn grown_bytes(&mut self, pids: &[u32]) -> u64 {
        let now = (self.blocks > 0).then(|| usage::resident_bytes(pids)).flatten();
        self.idle_bytes = self.idle_bytes.or(now);
        now.zip(self.idle_bytes).map_or(0, |(now, first)| now.saturating_sub(first))
    }
}

impl Launch {
    /// The process that holds most of the launch's memory.
    pub fn pid(&self) -> Option<u32> {
        let forked = self.training.as_ref().and_then(|training| training.notes.forked_pid);
        forked.or(Some(self.server.parked.as_ref()?.pid))
    }

    pub fn has_lost_its_training(&mut self) -> bool {
        let Some(Training { notes, forked, .. }) = &mut self.training else { return false };
        // The process says nothing while it waits, so input means that its socket has closed.
        self.server.exit(Duration::ZERO, *forked, notes).is_some()
            || notes.link.as_ref().is_none_or(Link::has_input)
    }

    /// Runs a block. Gives its result, and whether the process can run another.
    pub fn block(
        &mut self,
        request: &Request,
        start: Start,
        disk: &TemporaryDisk,
    ) -> (Result<Attempt>, bool) {
        let attempt = self.drive(request, start, disk);
        let may_go_on = match &attempt {
            Ok(attempt) => attempt.outcome.status != Status::Timeout,
            Err(error) => error.is::<OutOfTime>(),
        };
        let stopped = if may_go_on { self.stop(request) } else { Ok(false) };
        log::trim(&request.log);
        match stopped {
            Ok(stopped) => (attempt, stopped),
            Err(error) => (Err(error), false),
        }
    }

    /// Stops the running block, and says whether the process can run another.
    pub fn stop(&mut self, request: &Request) -> Result<bool> {
        let Some(Training { notes: Notes { link: Some(link), .. }, restart_s, .. }) = &mut self.training
        else {
            return Ok(false);
        };
        let patient = Instant::now() + UNDO_TIMEOUT + Duration::from_secs_f64(*restart_s);
        let budget_end = request.deadline.and_then(|deadline| deadline.checked_add(request.reserve));
        let late = budget_end.map(|end| end.min(patient).max(Instant::now()) + LATE_STOP_TIMEOUT);
        stopping::stop(link, &mut self.other_ranks, late.map_or(patient, |late| late.min(patient)))
    }

    fn drive(&mut self, request: &Request, start: Start, disk: &TemporaryDisk) -> Result<Attempt> {
        let pids: Vec<u32> = self.pid().into_iter().chain(self.other_ranks.pids()).collect();
        pids.iter().copied().for_each(proc::reset_peak_memory);
        let Self { server, other_ranks, training: Some(training) } = self else {
            anyhow::bail!("no process is waiting for a block");
        };
        let mut link = training.notes.link.take().ok_or_else(|| anyhow::anyhow!("its process has gone"))?;
        let compiles = start.config.get(knob::COMPILE).is_some_and(|mode| *mode != false.into());
        let grown_bytes = training.grown_bytes(&pids);
        training.blocks += 1;
        other_ranks.begin(request, &start)?;
        link.pass(&log::open(&request.log)?);
        let watchdog = Watchdog::start(request).with_disk(disk);
        let attempt = burst::drive(&mut link, start, Some(other_ranks), watchdog, &mut |timeout| {
            server.exit(timeout, training.forked, &mut training.notes)
        });
        training.notes.link = Some(link);
        let mut attempt = attempt?;
        let outcome = &mut attempt.outcome;
        // The growth includes the compiler's modules, which a block that compiles needs too.
        let extra_bytes =
            training.saved_bytes * outcome.rank_count() + if compiles { 0 } else { grown_bytes };
        outcome.usage.peak_host_bytes.iter_mut().for_each(|bytes| *bytes = bytes.saturating_sub(extra_bytes));
        Ok(attempt)
    }
}
