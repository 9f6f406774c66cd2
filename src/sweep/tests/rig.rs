//! A results folder, and a runner whose trials take two simulated seconds more than a test adds.

use std::rc::Rc;

use anyhow::Result;
use tempfile::TempDir;

use crate::error::Interrupted;
use crate::journal::{self, Journal};
use crate::machine::Machine;
use crate::protocol::trial::{Device, Loader, Ready};
use crate::report::Report;
use crate::runner::{Request, Runner, Survey};
use crate::slots;
use crate::space::{Config, Value};
use crate::stats::Rate;
use crate::sweep::{self, Executor};
use crate::trial::Outcome;

const TRIAL_S: f64 = 2.0;

type Truth = Rc<dyn Fn(&Config) -> Outcome>;

pub struct Rig {
    folder: TempDir,
    truth: Truth,
    pub slots: usize,
    /// The line under `[workload]`.
    pub workload: &'static str,
}

struct SimulatedRunner {
    truth: Truth,
    trials_until_interrupt: Option<usize>,
}

pub fn number(config: &Config, name: &str) -> f64 {
    config[name].as_number().unwrap()
}

pub fn flag(config: &Config, name: &str) -> bool {
    config[name] == Value::Bool(true)
}

/// A healthy trial with epochs of 1,000 samples.
pub fn steady(per_s: f64) -> Outcome {
    let loader = Loader { wave: 1, queue: 8, samples_per_epoch: Some(1000), ..Loader::default() };
    Outcome {
        rate: Some(Rate { per_s, interval: Some((0.98 * per_s, 1.02 * per_s)) }),
        ready: Some(Box::new(Ready { loader: Some(loader), ..Ready::default() })),
        losses: vec![2.3, 2.2, 2.25, 2.1, 2.0, 2.05],
        usage: crate::trial::Usage { peak_host_bytes: Some(100 << 20), ..Default::default() },
        ..Outcome::default()
    }
}

impl Runner for SimulatedRunner {
    fn survey(&mut self, _: &Request) -> Result<Survey> {
        Ok(Survey {
            device: Device { id: "cpu".into(), ..Device::default() },
            current: Config::from([("num_workers".to_owned(), 0.into())]),
            inert: [("cudnn_benchmark".to_owned(), "it needs CUDA".to_owned())].into(),
            ..Survey::default()
        })
    }

    fn run(&mut self, request: &Request) -> Result<Outcome> {
        if let Some(left) = &mut self.trials_until_interrupt {
            *left = left.checked_sub(1).ok_or(Interrupted)?;
        }
        let outcome = (self.truth)(&request.config);
        Ok(Outcome { wall_s: outcome.wall_s + outcome.launch_s + TRIAL_S, ..outcome })
    }
}

impl Rig {
    pub fn new(truth: impl Fn(&Config) -> Outcome + 'static) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            truth: Rc::new(truth),
            slots: 1,
            workload: "model = 'tiny-cnn'",
        }
    }

    /// `text` is a sweep file without its workload.
    pub fn attempt(&self, text: &str, trials_until_interrupt: Option<usize>) -> Result<Report> {
        let (file, out) = (self.folder.path().join("sweep.toml"), self.folder.path().join("out"));
        std::fs::write(&file, format!("[workload]\n{}\n{text}", self.workload))?;
        let runner = SimulatedRunner { truth: Rc::clone(&self.truth), trials_until_interrupt };
        let executor = Executor {
            pool: Box::new(slots::SimulatedPool::new(Box::new(runner), self.slots)),
            recorded: Vec::new(),
            machine: Machine { cores: 8, ..Machine::default() },
        };
        let (mut journal, found) = Journal::open(&out, false)?;
        sweep::run(&crate::spec::read(&file)?, executor, &out, &mut journal, found, &mut |_| {})?;
        Ok(Report::new(journal::read(&out)?))
    }

    pub fn sweep(&self, text: &str) -> Report {
        self.attempt(text, None).unwrap()
    }
}
