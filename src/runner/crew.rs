//! The ranks of a distributed script other than the first, whose steps the trial is timed by.
//!
//! They get the same settings and speak the trial protocol, but decide nothing. All ranks are in
//! one process group, so they end together.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::link::{Link, Listener, Received};
use super::tally::{self, Tally};
use super::{Request, process, readback};
use crate::trial::protocol::{Command, Event, Start, Step};
use crate::trial::{Outcome, Status};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Word {
    Joined {
        rank: usize,
        pid: u32,
    },
    /// From the process that started the rank. A negative code is a signal.
    Died {
        rank: usize,
        code: i32,
    },
    /// From a process that the trial started before it had made a step of its own.
    ChildTrains,
    #[serde(untagged)]
    Trial(Event),
}

/// What a rank is told when it joins.
#[derive(Serialize)]
struct Briefing {
    #[serde(flatten)]
    start: Start,
    loader_key: Option<String>,
    /// A long run's steps would pile up.
    #[serde(skip)]
    keeps_steps: bool,
    #[serde(skip)]
    log: PathBuf,
}

struct Member {
    /// `None` once it has closed.
    link: Option<Link>,
    /// `None` until it has joined.
    pid: Option<u32>,
    rank: usize,
    tally: Tally,
}

pub struct Crew {
    listener: Listener,
    briefing: Option<Briefing>,
    members: Vec<Member>,
    fault: Option<Outcome>,
    /// A process that is no rank has made a backward pass.
    pub child_trains: bool,
}

impl Crew {
    pub fn open() -> Result<Self> {
        Ok(Self {
            listener: Listener::open()?,
            briefing: None,
            members: Vec::new(),
            fault: None,
            child_trains: false,
        })
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Forgets the ranks of the trial before.
    pub fn begin(&mut self, request: &Request, start: &Start, loader_key: Option<String>) -> Result<()> {
        while self.listener.accept_now()?.is_some() {}
        (self.members, self.fault, self.child_trains) = (Vec::new(), None, false);
        let start = Start { inspect: false, ..start.clone() };
        let (keeps_steps, log) = (request.sustain.is_none(), request.log.clone());
        self.briefing = Some(Briefing { start, loader_key, keeps_steps, log });
        Ok(())
    }

    /// Takes in what has arrived, without waiting. Gives the first failure of a rank, from then on.
    pub fn poll(&mut self) -> Result<Option<Outcome>> {
        let Some(briefing) = &self.briefing else { return Ok(None) };
        while let Some(link) = self.listener.accept_now()? {
            self.members.push(Member { link: Some(link), pid: None, rank: 0, tally: Tally::default() });
        }
        for member in &mut self.members {
            if let Some(failure) = member.listen(briefing, &mut self.child_trains)? {
                let message = failure.message.map(|why| format!("rank {}: {why}", member.rank));
                self.fault.get_or_insert(Outcome { message, ..failure });
            }
        }
        // A launcher may first run a job that does not train.
        self.members.retain(|member| member.link.is_some() || !member.tally.steps.is_empty());
        Ok(self.fault.clone())
    }

    pub fn send(&mut self, command: &Command) -> Result<()> {
        self.members
            .iter_mut()
            .filter_map(|member| member.link.as_mut())
            .try_for_each(|link| link.send(command))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members.iter().filter_map(|member| member.pid)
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
        self.members.sort_by_key(|member| member.rank);
        let others = self.members.iter().filter(|member| member.pid.is_some()).map(|member| &member.tally);
        let probe = self.briefing.as_ref().and_then(|briefing| briefing.start.probe);
        tally::combine(outcome, &others.collect::<Vec<_>>(), probe)
    }
}

impl Member {
    /// Gives the outcome of a rank that has failed.
    fn listen(&mut self, briefing: &Briefing, child_trains: &mut bool) -> Result<Option<Outcome>> {
        while let Some(link) = self.link.as_mut().filter(|link| link.has_input()) {
            match link.receive() {
                Received::Message(Word::Joined { rank, pid }) => {
                    (self.rank, self.pid) = (rank, Some(pid));
                    link.send(briefing)?;
                }
                Received::Message(Word::Died { rank, code }) => {
                    self.rank = rank;
                    return Ok(Some(died(code, &briefing.log)));
                }
                Received::Message(Word::ChildTrains) => *child_trains = true,
                Received::Message(Word::Trial(event)) => {
                    if let Some(failure) = self.take(event, briefing) {
                        return Ok(Some(failure));
                    }
                }
                Received::Nothing => break,
                Received::Closed => self.link = None,
                Received::Garbled(why) => {
                    return Ok(Some(Outcome::failed(Status::Crashed, format!("unreadable message: {why}"))));
                }
            }
        }
        Ok(None)
    }

    fn take(&mut self, event: Event, briefing: &Briefing) -> Option<Outcome> {
        let tally = &mut self.tally;
        match event {
            Event::Ready(ready) if briefing.start.probe.is_none() => {
                let mismatch = readback::mismatch(&briefing.start.config, &ready);
                return mismatch.map(|why| Outcome::failed(Status::Unsupported, why));
            }
            Event::Failed { kind, message } => return Some(Outcome::failed(kind.into(), message)),
            Event::Steps { steps } if briefing.keeps_steps || tally.steps.is_empty() => {
                tally.steps.extend(steps.into_iter().filter(Step::is_possible));
            }
            Event::Phases(phases) => tally.phases.push((tally.steps.len(), phases)),
            Event::GpuMemory { peak_bytes, allocated_bytes } => {
                (tally.peak_gpu_bytes, tally.allocated_gpu_bytes) = (Some(peak_bytes), allocated_bytes);
            }
            Event::Finding(finding) => tally.findings.push(finding),
            _ => {}
        }
        None
    }
}

fn died(code: i32, log: &Path) -> Outcome {
    // A rank that exits has said why, but after a signal the log's last line may be any rank's.
    let (status, log) =
        if code < 0 { (code.saturating_neg(), Path::new("")) } else { ((code & 0xff) << 8, log) };
    process::vanished(Some(ExitStatus::from_raw(status)), log)
}
