//! The ranks of a distributed script other than rank 0. A trial is timed by rank 0.
//!
//! The others get the same settings and speak the trial protocol, but never decide when it ends. All
//! ranks are in one process group, so they end together.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::attempt::TrialAttempt;
use super::rank_totals::{self, RankTotals};
use super::stop_progress::StopProgress;
use super::{Request, log, readback};
use crate::platform::link::{Link, Listener, Received};
use crate::platform::process::exit_status;
use crate::protocol::ranks::{RankEvent, RankMessage};
use crate::protocol::trial::{Command, Event, Extent, Start, Step};
use crate::trial::{Outcome, Status};

/// What the ranks of the current trial are to do.
struct RankSettings {
    start: Start,
    /// False in a long run, whose steps would use more and more memory.
    keeps_steps: bool,
    log: PathBuf,
}

#[derive(Default)]
struct RankConnection {
    /// `None` once the link has closed.
    link: Option<Link>,
    /// `None` until the rank has joined.
    pid: Option<u32>,
    rank: usize,
    totals: RankTotals,
    stop: StopProgress,
}

pub struct OtherRanks {
    listener: Listener,
    settings: Option<RankSettings>,
    connections: Vec<RankConnection>,
    fault: Option<TrialAttempt>,
    /// A process that is no rank has made a backward pass.
    pub child_trains: bool,
}

impl OtherRanks {
    pub fn open() -> Result<Self> {
        Ok(Self {
            listener: Listener::open()?,
            settings: None,
            connections: Vec::new(),
            fault: None,
            child_trains: false,
        })
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// The ranks that are waiting start a block. For any other trial, they are those that join from now on.
    pub fn begin(&mut self, request: &Request, start: &Start) -> Result<()> {
        let start = Start { inspect: false, ..start.clone() };
        if start.script.extent != Extent::Block {
            while self.listener.accept_now()?.is_some() {}
            self.connections.clear();
        }
        for connection in &mut self.connections {
            (connection.totals, connection.stop) = (RankTotals::default(), StopProgress::Training);
            if let Some(link) = &mut connection.link {
                link.pass(&log::open(&request.log)?);
                link.send(&Command::Start(Box::new(start.clone())))?;
            }
        }
        (self.fault, self.child_trains) = (None, false);
        let (keeps_steps, log) = (request.sustain.is_none(), request.log.clone());
        self.settings = Some(RankSettings { start, keeps_steps, log });
        Ok(())
    }

    /// Takes in what has arrived, without waiting. Gives the first failure of a rank, from then on.
    pub fn poll(&mut self) -> Result<Option<TrialAttempt>> {
        let Some(settings) = &self.settings else { return Ok(None) };
        while let Some(link) = self.listener.accept_now()? {
            self.connections.push(RankConnection { link: Some(link), ..RankConnection::default() });
        }
        for connection in &mut self.connections {
            if let Some(mut failure) = connection.listen(settings, &mut self.child_trains)? {
                let message = &mut failure.outcome.message;
                *message = message.take().map(|why| format!("rank {}: {why}", connection.rank));
                self.fault.get_or_insert(failure);
            }
        }
        // A launcher may first run a job that does not train.
        let in_block = settings.start.script.extent == Extent::Block;
        self.connections.retain(|connection| {
            in_block || connection.link.is_some() || !connection.totals.steps.is_empty()
        });
        Ok(self.fault.clone())
    }

    pub fn send(&mut self, command: &Command) -> Result<()> {
        self.connections
            .iter_mut()
            .filter_map(|connection| connection.link.as_mut())
            .try_for_each(|link| link.send(command))
    }

    /// `None` for a rank that has gone.
    pub fn stop_progress(&self) -> impl Iterator<Item = Option<StopProgress>> {
        self.connections.iter().map(|connection| connection.link.as_ref().map(|_| connection.stop))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.connections.iter().filter_map(|connection| connection.pid)
    }

    /// Makes the first rank's outcome that of the whole job.
    pub fn complete(&mut self, outcome: Outcome) -> Outcome {
        let ranks = outcome.rank_count();
        let joined = 1 + self.pids().count() as u64;
        if outcome.rate.is_none() || ranks == 1 {
            return outcome;
        } else if joined < ranks {
            let why = format!(
                "only {joined} of its {ranks} ranks were started by the command and took the settings"
            );
            return Outcome::failed(Status::Unsupported, why);
        }
        self.connections.sort_by_key(|connection| connection.rank);
        let joined = self.connections.iter().filter(|connection| connection.pid.is_some());
        let others: Vec<&RankTotals> = joined.map(|connection| &connection.totals).collect();
        let probe = self.settings.as_ref().and_then(|settings| settings.start.probe);
        rank_totals::combine(outcome, &others, probe)
    }
}

impl RankConnection {
    /// Gives the failure of the rank, if it has failed.
    fn listen(&mut self, settings: &RankSettings, child_trains: &mut bool) -> Result<Option<TrialAttempt>> {
        while let Some(link) = self.link.as_mut().filter(|link| link.has_input()) {
            match link.receive() {
                Received::Message(RankMessage::Rank(RankEvent::Joined { rank, pid })) => {
                    (self.rank, self.pid) = (rank, Some(pid));
                    link.send(&Command::Start(Box::new(settings.start.clone())))?;
                }
                Received::Message(RankMessage::Rank(RankEvent::Died { rank, code })) => {
                    self.rank = rank;
                    return Ok(Some(died(code, &settings.log)));
                }
                Received::Message(RankMessage::Rank(RankEvent::ChildTrains)) => *child_trains = true,
                Received::Message(RankMessage::Trial(event)) => {
                    if let Some(failure) = self.take(event, settings) {
                        return Ok(Some(failure));
                    }
                }
                Received::Nothing => break,
                Received::Closed => self.link = None,
                Received::Garbled(why) => {
                    return Ok(Some(TrialAttempt::failed(
                        Status::Crashed,
                        format!("unreadable message: {why}"),
                    )));
                }
            }
        }
        Ok(None)
    }

    fn take(&mut self, event: Event, settings: &RankSettings) -> Option<TrialAttempt> {
        let (totals, start) = (&mut self.totals, &settings.start);
        self.stop.note(&event);
        match event {
            Event::Ready(ready) if start.probe.is_none() && start.script.extent != Extent::FirstUpdate => {
                let mismatch = readback::mismatch(&start.config, &ready);
                return mismatch.map(|why| TrialAttempt::failed(Status::Unsupported, why));
            }
            Event::Failed { kind, message } => return Some(TrialAttempt::failed(kind.into(), message)),
            Event::Steps { steps } if settings.keeps_steps || totals.steps.is_empty() => {
                totals.steps.extend(steps.into_iter().filter(Step::is_possible));
            }
            Event::Phases(phases) => totals.phases.push((totals.steps.len(), phases)),
            Event::GpuMemory { peak_bytes, allocated_bytes } => {
                (totals.peak_gpu_bytes, totals.allocated_gpu_bytes) = (Some(peak_bytes), allocated_bytes);
            }
            Event::Finding(finding) => totals.findings.push(finding),
            _ => {}
        }
        None
    }
}

fn died(code: i32, log: &Path) -> TrialAttempt {
    // A rank that exits has printed why. After a signal, the log's last line may be from any rank, so it
    // is not quoted.
    TrialAttempt::exited(Some(exit_status(code)), if code < 0 { Path::new("") } else { log })
}
