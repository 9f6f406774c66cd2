//! The places where trials run: this process, shares of this machine, or Slurm allocations.
//!
//! A slot outside this process is another `autotune`, which runs one trial at a time exactly as
//! this one would. The slot takes its orders on stdin and ends when stdin closes.

mod compatibility;
mod devices;
mod local;
mod process;
mod remote;
mod serve;
mod simulated;
pub mod slurm;
mod state;
mod wire;

use anyhow::Result;
pub use local::LocalPool;
pub use remote::RemotePool;
pub use serve::serve;
pub use simulated::SimulatedPool;

use crate::runner::{Request, Survey};
use crate::trial::Outcome;

/// Takes a line for the user about the slots themselves.
pub type News<'a> = &'a mut dyn FnMut(&str);

/// A trial on its way to a slot.
#[derive(Clone, Debug)]
pub struct Task {
    /// Identifies the task, and is returned with its outcome.
    pub ticket: usize,
    pub request: Request,
    /// The trial gets all the cores that the slots share. Nothing else may be running.
    pub alone: bool,
}

/// The ticket of a task that has ended, and its outcome unless the deadline came first.
pub type FinishedTask = (usize, Option<Outcome>);

/// Runs trials, perhaps several at once.
pub trait Pool {
    /// Runs [`crate::runner::Runner::survey`] in a slot. Call this before any other method.
    fn survey(&mut self, baseline: &Request, news: News) -> Result<Survey>;

    /// The most trials that can run at once.
    fn slot_count(&self) -> usize {
        1
    }

    /// Whether one more task would start at once beside those that are running.
    fn has_room(&self) -> bool {
        false
    }

    fn submit(&mut self, task: Task);

    /// Waits until a task ends, or until there is room for another, which gives `None`.
    fn collect(&mut self, news: News) -> Result<Option<FinishedTask>>;

    /// Gives up all slots but one.
    fn keep_one_slot(&mut self) {}

    /// Seconds since the command started, less the time in which all slots were in Slurm's queue.
    fn elapsed_s(&self) -> f64;
}
