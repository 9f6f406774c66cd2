//! The launches of the user's command that are alive. Starts and ends the processes that train in them.
//!
//! A new process is a fork of a launch that has stopped before it trains. Where a fork is not safe, the launch
//! itself goes on to train, and the next process needs another launch.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::launch::{Launch, Training, fixed_per_process};
use super::processes;
use super::setup::Sharing;
use super::workspace::Workspace;
use crate::protocol::control::MOUNT_FAILED_EXIT_CODE;
use crate::protocol::trial::Start;
use crate::runner::Request;
use crate::runner::attempt::{Attempt, Ending};
use crate::runner::recovery::{Block, Facts, Place, Remedy, Retry};
use crate::trial::{Outcome, Status};
use crate::workload::{MOST_LAUNCHES, Script};

/// A fork is cheap if it gets to its first update within this time.
const CHEAP_FORK_S: f64 = 2.0;
/// Making this many bytes of files again is taken to cost more than a launch.
const LARGE_SETUP_BYTES: u64 = 16 << 20;

/// A request as one process is to run it.
pub struct Order<'a> {
    pub request: &'a Request,
    /// The command, with its placeholders filled.
    pub script: Script,
    /// What the harness is told.
    pub start: Start,
}

impl Order<'_> {
    fn can_be_block_of(&self, launch: &Launch) -> bool {
        let training = launch.training.as_ref().filter(|_| launch.server.script == self.script);
        training.is_some_and(|training| training.fixed == fixed_per_process(&self.start.config))
    }
}

pub struct Launches {
    /// The most recently used comes last. This field is declared first so that it is dropped before the
    /// workspace, whose files the launches use.
    alive: Vec<Launch>,
    pub workspace: Workspace,
    forks: Forks,
    /// How many processes of a launch come to the fork point before the one that trains.
    launchers: usize,
    /// False once a trial has failed only because other launches were waiting.
    has_room_for_several: bool,
    costs: StartCosts,
}

struct Forks {
    /// Why the user wants none.
    ban: Option<String>,
    /// Why the latest process was no fork.
    obstacle: Option<String>,
    are_cheap: bool,
}

/// What starting processes has cost since the last outcome.
#[derive(Default)]
struct StartCosts {
    launches: u32,
    /// The time that the latest process for blocks took to its fork point, and to its first update.
    to_fork_point_s: f64,
    to_first_update_s: f64,
}

impl Launches {
    pub fn new(workspace: Workspace, fork_ban: Option<String>) -> Self {
        Self {
            alive: Vec::new(),
            workspace,
            forks: Forks { ban: fork_ban, obstacle: None, are_cheap: false },
            launchers: 0,
            has_room_for_several: true,
            costs: StartCosts::default(),
        }
    }

    pub fn fork_obstacle(&self) -> Option<&str> {
        self.forks.obstacle.as_deref()
    }

    pub fn forks_cheaply(&self) -> bool {
        self.forks.are_cheap
    }

    /// The launches for a trial that was dropped count for the next one, but their time does not.
    pub fn begin_trial(&mut self) {
        self.costs = StartCosts { launches: self.costs.launches, ..StartCosts::default() };
    }

    pub fn end_trial(&mut self, outcome: &mut Outcome) {
        let costs = std::mem::take(&mut self.costs);
        // A cold start has repeated all that follows the fork point.
        let earlier_s = if outcome.block { costs.to_first_update_s } else { costs.to_fork_point_s };
        outcome.startup_s.iter_mut().for_each(|startup_s| *startup_s += earlier_s);
        outcome.launch_s += costs.to_first_update_s;
        outcome.launches = costs.launches;
        self.workspace.add_to(outcome);
    }

    /// Makes the changes to processes and files that `remedy` asks for before the next attempt at `order`.
    pub fn apply(&mut self, remedy: &Remedy, order: &Order) {
        match remedy {
            Remedy::RunAlone => self.end_all_but_for(order),
            Remedy::DropOverlays(because) => {
                self.alive.clear();
                self.workspace.drop_overlays(because);
            }
            Remedy::HideSetupFiles => {
                self.end_trainings();
                self.alive.retain(|launch| launch.server.stack.len() == 1);
                self.workspace.setup.sharing = Sharing::Withheld;
            }
            _ => {}
        }
    }

    /// A change stays for later trials if it has helped the `kept` attempt.
    pub fn learn_from_remedies(&mut self, kept: &Attempt, retries: &[Retry]) {
        let tried = |remedy: Remedy| retries.iter().any(|retry| retry.remedy == remedy);
        if tried(Remedy::RunAlone) && !kept.outcome.status.has_failed() {
            self.has_room_for_several = false;
        }
        if tried(Remedy::HideSetupFiles) && kept.outcome.ready.is_none() {
            self.workspace.setup.sharing = Sharing::Cleared;
        }
    }

    /// Picks a waiting process for [`Self::block`], and says whether there is one that suits `order`.
    pub fn select(&mut self, order: &Order) -> bool {
        self.forget_ended();
        let index = self.alive.iter().position(|launch| order.can_be_block_of(launch));
        index.inspect(|&index| self.alive[index..].rotate_left(1)).is_some()
    }

    /// Brings a new process to its first update and picks it for [`Self::block`], or gives the failure to do so.
    pub fn start_for_blocks(&mut self, order: &Order) -> Result<Option<(Attempt, Facts)>> {
        let began = Instant::now();
        if !self.has_room_for_several {
            self.end_all_but_for(order);
        }
        let had_company =
            self.alive.iter().any(|launch| launch.training.is_some() || launch.server.script != order.script);
        let (attempt, facts) = self.start(order)?;
        let facts = Facts { place: Place::BeforeBlocks { had_company }, ..facts };
        let waits = matches!(attempt.ending, Ending::AtFirstUpdate { .. }) && !facts.lacked_cuda;
        let Some(launch) = self.alive.last_mut().filter(|_| waits) else { return Ok(Some((attempt, facts))) };
        if !launch.stop(order.request)? {
            self.end_trainings();
            let why = "its ranks do not all stop in one update";
            return Ok(Some((Attempt::failed(Status::Unsupported, why), facts)));
        }
        let is_cheap = |training: &Training| training.forked && training.restart_s < CHEAP_FORK_S;
        self.forks.are_cheap = launch.training.as_ref().is_some_and(is_cheap);
        self.costs.to_fork_point_s = attempt.outcome.launch_s;
        self.costs.to_first_update_s = began.elapsed().as_secs_f64();
        Ok(None)
    }

    /// Runs a block in the process that was picked last.
    pub fn block(&mut self, order: &Order) -> Result<(Attempt, Facts)> {
        let had_company = self.trainings().count() > 1;
        let launch = self.alive.last_mut().context("no process is waiting for a block")?;
        let training = launch.training.as_ref();
        let was_used = training.is_some_and(|training| training.blocks > 0);
        let saw_setup_files = training.is_some_and(|training| training.sees_setup_files);
        let (attempt, can_go_on) =
            launch.block(order.request, order.start.clone(), self.workspace.protection.disk());
        let result = attempt.and_then(|attempt| {
            let facts = self.workspace.review(&attempt, order.request, &order.script, saw_setup_files)?;
            let place = Place::Block(Block { had_company, was_used, ..Block::default() });
            Ok((attempt, Facts { place, ..facts }))
        });
        if !can_go_on {
            self.end_training(self.alive.len() - 1);
        }
        result
    }

    /// Runs `order` in a new process. A process that then waits for blocks stays, in the last launch.
    pub fn start(&mut self, order: &Order) -> Result<(Attempt, Facts)> {
        let (Order { request, script, start }, began) = (order, Instant::now());
        let mut launch = self.free_launch(order)?;
        launch.other_ranks.begin(request, start)?;
        // A launcher may run other scripts before the one that trains.
        loop {
            let Launch { server, other_ranks, .. } = &mut launch;
            let mut sees_setup_files = server.stack.len() > 1;
            let parked = match server.park(request, other_ranks)? {
                Ok(_) if server.released < self.launchers => {
                    server.move_on()?;
                    continue;
                }
                Ok(parked) => parked,
                Err(attempt) => {
                    let facts = self.workspace.review(&attempt, request, script, sees_setup_files)?;
                    return Ok((*attempt, facts));
                }
            };
            if request.patched.is_none() {
                self.forks.obstacle = self.forks.ban.clone().or(parked.obstacle);
            }
            let forked = request.patched.is_none() && self.forks.obstacle.is_none();
            let Workspace { setup, protection, .. } = &mut self.workspace;
            let stack = if forked {
                setup.stack(protection.new_layer()?, &server.stack)
            } else {
                server.stack.clone()
            };
            sees_setup_files |= forked && stack.len() > 2;
            let (waited_s, forked_at) = (began.elapsed().as_secs_f64(), now());
            let view = forked.then_some((&*protection, &stack[..]));
            let (mut attempt, notes) = server.trial(request, start.clone(), other_ranks, view)?;
            let mut facts = self.workspace.review(&attempt, request, script, sees_setup_files)?;
            let Workspace { cuda_outside, protection, setup, .. } = &mut self.workspace;
            let outcome = &mut attempt.outcome;
            outcome.startup_s = outcome.startup_s.map(|startup_s| startup_s + waited_s);
            outcome.launch_s = if forked { waited_s } else { 0.0 };
            if let Some(check) = &notes.no_cuda {
                facts.lacked_cuda = cuda_outside.calls_for_retry(check, script, protection)?;
            }
            if outcome.status == Status::Crashed && outcome.ready.is_none() && notes.began_at.is_none() {
                facts.child_trains = other_ranks.child_trains;
                if forked && notes.exit.and_then(|exit| exit.code()) == Some(MOUNT_FAILED_EXIT_CODE) {
                    facts.overlay_fault = protection.mount_fault();
                }
                let clean = notes.exit.filter(|exit| exit.success());
                let goes_on =
                    if forked { clean.is_some() } else { notes.exit.is_none() && server.is_running() };
                if facts.child_trains {
                    self.launchers = server.released + 1;
                } else if server.has_launcher() && goes_on && !facts.lacked_cuda {
                    server.move_on()?;
                    continue;
                }
                attempt = clean.map_or(attempt, |exit| Attempt::exited_untrained(exit, &request.log));
            }
            if facts.lacked_cuda || facts.child_trains {
                return Ok((attempt, facts));
            }
            let saved_bytes = if let Ending::AtFirstUpdate { saved_bytes } = attempt.ending {
                Some(saved_bytes)
            } else {
                None
            };
            let has_large_setup = saved_bytes.is_some()
                && !setup.has_contributors()
                && [&stack[0], &server.stack[0]].iter().any(|layer| layer.bytes() > LARGE_SETUP_BYTES);
            launch.training = Some(Training {
                has_large_setup,
                sees_setup_files,
                notes,
                stack,
                forked,
                forked_at,
                fixed: fixed_per_process(&start.config),
                restart_s: began.elapsed().as_secs_f64() - attempt.outcome.launch_s,
                saved_bytes: saved_bytes.unwrap_or(0),
                blocks: 0,
                idle_bytes: None,
            });
            self.alive.push(launch);
            if saved_bytes.is_none() {
                self.end_training(self.alive.len() - 1);
            }
            return Ok((attempt, facts));
        }
    }

    /// A launch of the order's command in which no process trains.
    fn free_launch(&mut self, order: &Order) -> Result<Launch> {
        self.forget_ended();
        if order.request.patched.is_some() {
            // Their command may be the same, but they have read the files as they were.
            self.alive.clear();
        }
        if self.trainings().any(|training| training.has_large_setup) {
            self.end_trainings();
        }
        let is_free = |launch: &Launch| launch.server.script == order.script && launch.training.is_none();
        let leaves_memory = |launch: &Launch| launch.pid().is_some_and(processes::has_memory_for_another);
        while !self.alive.iter().any(is_free)
            && (self.alive.len() >= MOST_LAUNCHES || !self.alive.iter().all(leaves_memory))
        {
            match self.alive[0].training {
                Some(_) => self.end_training(0),
                None => drop(self.alive.remove(0)),
            }
        }
        if let Some(index) = self.alive.iter().position(is_free) {
            return Ok(self.alive.remove(index));
        }
        let launch = self.workspace.launch(order.script.clone(), order.request)?;
        self.costs.launches += 1;
        Ok(launch)
    }

    fn trainings(&self) -> impl Iterator<Item = &Training> {
        self.alive.iter().filter_map(|launch| launch.training.as_ref())
    }

    pub fn end_trainings(&mut self) {
        self.end_trainings_where(|_| true);
    }

    /// Leaves only what can run `order`.
    fn end_all_but_for(&mut self, order: &Order) {
        self.end_trainings_where(|launch| !order.can_be_block_of(launch));
        self.alive.retain(|launch| launch.server.script == order.script);
    }

    /// Anything from outside may have killed a process that was waiting.
    fn forget_ended(&mut self) {
        self.end_trainings_where(Launch::has_lost_its_training);
        self.alive.retain_mut(|launch| launch.server.is_running());
    }

    fn end_trainings_where(&mut self, should_end: impl Fn(&mut Launch) -> bool) {
        for index in (0..self.alive.len()).rev() {
            if should_end(&mut self.alive[index]) {
                self.end_training(index);
            }
        }
    }

    /// Kills a launch's training process, and sorts the files that it wrote. The launch stays only if it
    /// can fork another.
    fn end_training(&mut self, index: usize) {
        let Some(mut training) = self.alive[index].training.take() else { return };
        let server = &mut self.alive[index].server;
        let (script, launch_layer) = (server.script.clone(), server.stack[0].clone());
        if training.forked {
            server.end_trial(&mut training.notes);
        }
        if !training.forked || server.parked.is_none() {
            self.alive.remove(index);
        }
        let began_at = training.notes.began_at;
        drop(training.notes);
        // All processes have one temporary folder.
        if self.trainings().next().is_none() {
            self.workspace.protection.clear_temporary_files(began_at.unwrap_or(training.forked_at));
        }
        if let Some(began_at) = began_at {
            let launch_layer = training.forked.then_some(&launch_layer);
            self.workspace.setup.keep(&script, launch_layer, &training.stack[0], began_at);
        }
    }
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
