//! A place for one slot, which is filled again when its slot is lost.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::Sender;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::Task;
use super::slot::{Mail, Slot};
use super::slurm::Srun;
use super::wire::{self, Greeting, Order};
use crate::error::bad_input;
use crate::platform;
use crate::runner::{Request, Workload, log};
use crate::trial::Outcome;

/// A seat is given up when it loses this many slots in a row with no trial finished.
const MOST_LOSSES: usize = 3;
const LAST_LINES: usize = 5;

/// What a slot is asked to do.
pub enum Errand {
    /// The sweep's own survey.
    Survey(Request),
    /// The survey that any other slot needs before its trials.
    WarmUp(Request),
    Trial(Task),
}

impl Errand {
    pub fn request(&mut self) -> &mut Request {
        match self {
            Self::Survey(request) | Self::WarmUp(request) | Self::Trial(Task { request, .. }) => request,
        }
    }
}

pub struct Seat {
    /// `None` for the seat that has all the cores.
    pub number: Option<usize>,
    pub device: String,
    /// Empty where the slot is not confined here.
    cores: Vec<usize>,
    pub slot: Option<Slot>,
    pub greeting: Option<Box<Greeting>>,
    pub surveyed: bool,
    /// The UUID of the card that its slot trains on.
    pub card: Option<String>,
    pub errand: Option<Errand>,
    pub losses: usize,
}

impl Seat {
    pub fn new(number: Option<usize>, device: &str, cores: Vec<usize>) -> Self {
        let device = device.to_owned();
        Self {
            number,
            device,
            cores,
            slot: None,
            greeting: None,
            surveyed: false,
            card: None,
            errand: None,
            losses: 0,
        }
    }

    pub fn name(&self) -> String {
        let node = self.greeting.as_ref().and_then(|greeting| greeting.node.as_ref());
        let place = Some(&self.device).filter(|device| device.contains(':')).or(node);
        let place = place.map(|place| format!(" on {place}")).unwrap_or_default();
        self.number
            .map_or(format!("the slot with all the cores{place}"), |number| format!("slot {number}{place}"))
    }

    /// `ending` tells the slot's own log from that of its first burst.
    pub fn log(&self, logs: &Path, ending: &str) -> PathBuf {
        logs.join(format!(
            "slot-{}{ending}.log",
            self.number.map_or("all".to_owned(), |number| number.to_string())
        ))
    }

    pub fn stamp(&self, outcome: Outcome) -> Outcome {
        let node = self.greeting.as_ref().and_then(|greeting| greeting.node.clone());
        Outcome { slot: self.number, node, ..outcome }
    }

    pub fn is_free(&self) -> bool {
        self.greeting.is_some() && self.errand.is_none()
    }

    pub fn fill(&mut self, srun: Option<&Srun>, logs: &Path, mail: &Sender<Mail>) -> Result<()> {
        let program = std::env::current_exe().context("cannot find the autotune binary")?;
        let mut here = Command::new(&program);
        here.arg(wire::COMMAND);
        if !self.cores.is_empty() {
            platform::keep_to_cores(&mut here, &self.cores);
        }
        let command = srun.map_or(here, |srun| srun.command(&program));
        self.slot = Some(match Slot::start(command, &self.log(logs, ""), mail.clone()) {
            Err(error) if srun.is_some() && error.kind() == std::io::ErrorKind::NotFound => {
                return Err(bad_input!(
                    "--slurm needs `srun`, which is not on the PATH; run it on a cluster's login node"
                ));
            }
            slot => slot.with_context(|| format!("cannot start {}", self.name()))?,
        });
        Ok(())
    }

    pub fn send(&mut self, mut errand: Errand, workload: &Workload) -> Result<()> {
        let (survey, request) = (!matches!(errand, Errand::Trial(_)), errand.request().clone());
        let left = request.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let order = Order { workload: workload.clone(), device: self.device.clone(), survey, request, left };
        self.errand = Some(errand);
        let sent = self.slot.as_mut().map_or(Ok(()), |slot| slot.send(&order));
        sent.with_context(|| format!("cannot give {} its trial", self.name()))
    }

    /// Whether Slurm's last words to its slot were about memory.
    pub fn ran_out_of_memory(&self, logs: &Path) -> bool {
        let said = log::tail(&self.log(logs, ""), LAST_LINES).concat().to_lowercase();
        ["memory limit", "out of memory", "oom-kill", "oom_kill"].iter().any(|sign| said.contains(sign))
    }

    /// What its slot was doing for the sweep, and will not finish.
    pub fn abandon(&mut self) -> Option<Errand> {
        self.errand.take().filter(|errand| !matches!(errand, Errand::WarmUp(_)))
    }

    /// Its slot has ended unasked. Fails if another is not worth asking for.
    pub fn vacate(&mut self, logs: &Path) -> Result<()> {
        let (name, started) = (self.name(), self.greeting.take().is_some());
        (self.slot, self.surveyed, self.card, self.losses) = (None, false, None, self.losses + 1);
        let said = log::tail(&self.log(logs, ""), LAST_LINES);
        let said: String = said.iter().map(|line| format!("\n    {line}")).collect();
        match started {
            _ if self.losses < MOST_LOSSES => Ok(()),
            true => bail!(
                "{name} was lost {MOST_LOSSES} times in a row before it finished a trial. Under Slurm, raise the time \
                 or memory limit{said}"
            ),
            false => bail!(
                "{name} could not be started. Check the settings, and that a node can run this autotune{said}"
            ),
        }
    }
}
