//! Slots on a simulated clock, for a runner that answers at once and says how long a trial took.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;

use super::{FinishedTask, News, Pool, Task};
use crate::runner::{Request, Runner, Survey};
use crate::trial::Outcome;

pub struct SimulatedPool {
    runner: Box<dyn Runner>,
    /// What each slot runs, with the time at which that ends.
    slots: Vec<Option<(f64, FinishedTask)>>,
    /// The tasks that have no slot yet, each with the seconds that it may take.
    waiting: VecDeque<(Task, f64)>,
    now_s: f64,
}

impl SimulatedPool {
    pub fn new(runner: Box<dyn Runner>, slots: usize) -> Self {
        Self { runner, slots: vec![None; slots], waiting: VecDeque::new(), now_s: 0.0 }
    }
}

impl Pool for SimulatedPool {
    fn survey(&mut self, baseline: &Request, _: News) -> Result<Survey> {
        self.runner.survey(baseline)
    }

    fn slot_count(&self) -> usize {
        self.slots.len()
    }

    fn has_room(&self) -> bool {
        self.slots.iter().flatten().count() + self.waiting.len() < self.slots.len()
    }

    fn submit(&mut self, task: Task) {
        let left = task.request.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.waiting.push_back((task, left.map_or(f64::MAX, |left| left.as_secs_f64())));
    }

    fn collect(&mut self, _: News) -> Result<Option<FinishedTask>> {
        let several = self.slots.len() > 1;
        for (number, slot) in self.slots.iter_mut().enumerate().filter(|(_, slot)| slot.is_none()) {
            let Some((task, allowed_s)) = self.waiting.pop_front() else { break };
            let outcome = Outcome { slot: several.then_some(number), ..self.runner.run(&task.request)? };
            let end_s = self.now_s + outcome.wall_s.min(allowed_s);
            *slot = Some((end_s, (task.ticket, (outcome.wall_s <= allowed_s).then_some(outcome))));
        }
        let end_s =
            |slot: &Option<(f64, FinishedTask)>| slot.as_ref().map_or(f64::INFINITY, |(end_s, _)| *end_s);
        let first = self.slots.iter_mut().min_by(|a, b| end_s(a).total_cmp(&end_s(b)));
        let Some((end_s, finished)) = first.and_then(Option::take) else { return Ok(None) };
        self.now_s = end_s;
        Ok(Some(finished))
    }

    fn elapsed_s(&self) -> f64 {
        self.now_s
    }
}
