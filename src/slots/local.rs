//! One trial at a time, supervised by this process.

use std::time::Instant;

use anyhow::Result;

use super::{FinishedTask, News, Pool, Task};
use crate::error::unless_out_of_time;
use crate::runner::{Request, Runner, Survey};

pub struct LocalPool {
    runner: Box<dyn Runner>,
    task: Option<Task>,
    began: Instant,
}

impl LocalPool {
    pub fn new(runner: Box<dyn Runner>, began: Instant) -> Self {
        Self { runner, task: None, began }
    }
}

impl Pool for LocalPool {
    fn survey(&mut self, baseline: &Request, _: News) -> Result<Survey> {
        self.runner.survey(baseline)
    }

    fn submit(&mut self, task: Task) {
        self.task = Some(task);
    }

    fn collect(&mut self, _: News) -> Result<Option<FinishedTask>> {
        let run = |task: Task| Ok((task.ticket, unless_out_of_time(self.runner.run(&task.request))?));
        self.task.take().map(run).transpose()
    }

    fn elapsed_s(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }
}
