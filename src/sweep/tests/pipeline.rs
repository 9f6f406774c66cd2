//! A simulated script with a loader, a model and perhaps validation, which answers every probe.

use anyhow::Result;

use crate::journal::{self, Journal};
use crate::machine::Machine;
use crate::protocol::data_check::{DataCheck, Hazard, HazardKind};
use crate::protocol::inspection::{CopiedPages, Inspection, Loading};
use crate::protocol::profile::Profile;
use crate::protocol::proof::{Batch, FirstUpdate, Passes, Side, SideEnd, SidePlan, Sketch, TimedPass};
use crate::protocol::rounding::Rounding;
use crate::protocol::trial::{Cadence, Device, Loader, Phases, Probe, Ready, Schedule, Step};
use crate::report::Report;
use crate::runner::{Request, Runner, Survey};
use crate::slots;
use crate::space::{Config, Value};
use crate::stats::Rate;
use crate::sweep::{self, Executor};
use crate::trial::window::Reading;
use crate::trial::{Outcome, Status, Usage};

const BATCH: u64 = 10;
const BATCHES: u64 = 100;
const CORES: usize = 4;

/// Times are in milliseconds for a batch.
#[derive(Clone, Copy, Default)]
pub struct SimulatedScript {
    pub load: f64,
    /// Loading takes no core.
    pub sleeps: bool,
    pub streams: bool,
    pub workers: i64,
    /// Handing a batch over from a worker, and starting the workers for an epoch.
    pub handover: f64,
    pub restart: f64,
    pub model: f64,
    /// The machine is faster during the probe of the model alone, which saves it this time.
    pub drift: f64,
    /// With this, the device is a GPU.
    pub copy: Option<f64>,
    pub gpu_busy_share: Option<f64>,
    /// It loads 20 batches inline, and its model takes a tenth of the time of a training step.
    pub validation: Option<Cadence>,
    /// Of the training and the validation data.
    pub hazard: Option<HazardKind>,
    /// What every burst takes, in seconds.
    pub burst_s: f64,
    /// Changes what a side of the proof reports, given its knobs.
    pub in_proof: Option<fn(&Config, &mut Side)>,
    /// With this, bf16 halves the model's time, and its check finds that.
    pub rounding: Option<fn() -> Rounding>,
    /// The epochs of the job, if not ten.
    pub epochs: Option<u32>,
    /// The steps that the inspection reads from the script's loops. With this, `[job]` gives no length.
    pub read_steps: Option<u64>,
    /// What the inspection finds of the pages that workers copy.
    pub copied_pages: Option<fn() -> CopiedPages>,
    /// The inspection times the loading of a sample.
    pub inspects_loading: bool,
    /// With this, the optimizer can be fused, and takes this share of the model's time.
    pub optimizer_share: Option<f64>,
    /// The script has a batch size that can be changed, and a larger one halves the model's time.
    pub has_batch_size: bool,
    /// With this, the model can be compiled, which takes this many seconds and halves its time.
    pub compile_s: Option<f64>,
    /// Changes what every burst reports to be in effect.
    pub in_ready: Option<fn(&mut Ready)>,
    /// What the line probe finds.
    pub profile: Option<fn() -> Profile>,
    pub cpu_has_bf16: bool,
}

#[derive(Clone, Copy)]
pub enum Command {
    Diagnose,
    Sweep,
}

struct SimulatedRunner(SimulatedScript);

impl SimulatedScript {
    fn device(&self) -> Device {
        let id = if self.copy.is_some() { "cuda:0" } else { "cpu" };
        Device { id: id.into(), memory_bytes: Some(8 << 30), ..Device::default() }
    }

    fn burst(&self, workers: i64, busy_ms: f64, loads: bool, batches: u64) -> Outcome {
        let lanes = if self.sleeps { workers } else { workers.min(CORES as i64) } as f64;
        let (wait_ms, restart_s) = match workers {
            _ if !loads => (0.0, 0.0),
            0 => (self.load, 0.0),
            _ => ((self.load / lanes - busy_ms).max(0.0) + self.handover, self.restart / 1e3),
        };
        let (duration_s, wait_s) = ((wait_ms + busy_ms) / 1e3, wait_ms / 1e3);
        let mut steps = vec![Step { duration_s, wait_s, samples: BATCH, ..Step::default() }; 12];
        steps[0].epoch_start = true;
        let wait_share = wait_s / duration_s;
        let per_s = (batches * BATCH) as f64 / (batches as f64 * duration_s + restart_s);
        let (batches_per_epoch, samples_per_epoch) = (Some(batches), Some(batches * BATCH));
        let mut ready = Ready {
            device: self.device(),
            effective: Config::from([("num_workers".to_owned(), workers.into())]),
            loader: Some(Loader {
                wave: 1,
                streams: self.streams,
                batches_per_epoch,
                samples_per_epoch,
                ..Loader::default()
            }),
            loader_key: Some("key".to_owned()),
            ..Ready::default()
        };
        self.in_ready.inspect(|change| change(&mut ready));
        let usage = Usage {
            blocked_share: Some(if self.sleeps || workers > 0 { wait_share } else { 0.0 }),
            peak_host_bytes: Some(100 << 20),
            gpu_busy_share: self.gpu_busy_share,
            gpu_used_bytes: self.gpu_busy_share.map(|_| 2 << 30),
            ..Usage::default()
        };
        Outcome {
            rate: Some(Rate { per_s, interval: Some((0.98 * per_s, 1.02 * per_s)) }),
            reading: Some(Reading {
                steps: 2..12,
                window_s: 10.0 * duration_s,
                wait_share,
                restart_s: Some(restart_s),
            }),
            ready: Some(Box::new(ready)),
            usage,
            steps,
            ..Outcome::default()
        }
    }

    /// Ten epochs, of which the later ones are cut short.
    fn side(&self, plan: &SidePlan, training: &Outcome) -> Side {
        let passes = |loader: &str, burst: &Outcome, batches: u64, count: u64| {
            let seconds = (batches * BATCH) as f64 / burst.rate.unwrap().per_s;
            let timed = |epoch: u64| TimedPass {
                first_step: epoch * BATCHES,
                batches: Some(batches),
                real_batches: batches,
                samples: batches * BATCH,
                seconds,
                ..TimedPass::default()
            };
            Passes {
                loader: Some(loader.to_owned()),
                trains: loader == "training",
                timed: vec![timed(0), timed(1)],
                count,
                batches: Some(count * batches),
                given_batches: 2 * batches,
                cached_share: None,
            }
        };
        let workers = plan.validation.get("num_workers").and_then(Value::as_int).unwrap_or(0);
        let rounds = self.validation.and_then(|cadence| match cadence {
            Cadence::Every { epochs } | Cadence::After { epochs } => Some(10 / epochs),
            Cadence::EverySteps { .. } => Some(2),
            Cadence::WithinEpochs | Cadence::Unreached => None,
        });
        let validating = self.burst(workers, self.model / 10.0, true, 20);
        let validation = rounds.map(|count| passes("validation", &validating, 20, count));
        let batch = |epoch: u64| Batch {
            loader: "training".to_owned(),
            step: epoch * BATCHES,
            mean: Some(0.0),
            deviation: Some(1.0),
            ..Batch::default()
        };
        let sketch = || Some(Sketch { size: 2, norm: 5.0, sums: vec![3.0, 4.0] });
        Side {
            steps: 10 * BATCHES,
            passes: [passes("training", training, BATCHES, 10)].into_iter().chain(validation).collect(),
            batches: (0..10).map(batch).collect(),
            recipe: [("`lr` of optimizer 1".to_owned(), "0.1".to_owned())].into(),
            learning_rates: vec![0.1; 4],
            first_update: FirstUpdate {
                weights: sketch(),
                inputs: sketch(),
                outputs: sketch(),
                gradients: sketch(),
            },
            ..Side::default()
        }
    }

    /// `diagnose`, for a job of ten epochs.
    pub fn diagnose(self) -> Report {
        self.run(&[(Command::Diagnose, "")])
    }

    /// `times` runs of one sweep. `text` is a sweep file without its workload.
    pub fn sweep(self, text: &str, times: usize) -> Report {
        self.run(&vec![(Command::Sweep, text); times])
    }

    /// Runs the commands in one results folder, each with its own sweep file.
    pub fn run(self, commands: &[(Command, &str)]) -> Report {
        let folder = tempfile::tempdir().unwrap();
        let (file, out) = (folder.path().join("sweep.toml"), folder.path().join("out"));
        let job = match self.read_steps {
            Some(_) => String::new(),
            None => format!("[job]\nepochs = {}\n", self.epochs.unwrap_or(10)),
        };
        for (command, text) in commands {
            std::fs::write(&file, format!("[workload]\ncommand = [\"python\"]\n{job}{text}")).unwrap();
            let spec = crate::spec::read(&file).unwrap();
            let executor = Executor {
                pool: Box::new(slots::SimulatedPool::new(Box::new(SimulatedRunner(self)), 1)),
                recorded: Vec::new(),
                machine: Machine {
                    cores: CORES,
                    cpu_has_bf16: self.cpu_has_bf16,
                    shm_bytes: Some(2 << 30),
                    ..Machine::default()
                },
            };
            let (mut journal, found) = Journal::open(&out, false).unwrap();
            match command {
                Command::Sweep => {
                    sweep::run(&spec, executor, &out, &mut journal, found, &mut |_| {}).unwrap()
                }
                Command::Diagnose => {
                    sweep::diagnose(&spec, executor, &out, &mut journal, &mut |_| {}).unwrap()
                }
            }
        }
        Report::new(journal::read(&out).unwrap())
    }
}

impl Runner for SimulatedRunner {
    fn survey(&mut self, _: &Request) -> Result<Survey> {
        let mut current = Config::from([("num_workers".to_owned(), self.0.workers.into())]);
        if self.0.restart > 0.0 {
            current.insert("persistent_workers".to_owned(), false.into());
        }
        current.extend(self.0.rounding.map(|_| ("precision".to_owned(), "fp32".into())));
        current.extend(self.0.optimizer_share.map(|_| ("fused_optimizer".to_owned(), false.into())));
        current.extend(self.0.compile_s.map(|_| ("compile".to_owned(), false.into())));
        current.extend(self.0.has_batch_size.then(|| ("batch_size".to_owned(), (BATCH as i64).into())));
        Ok(Survey { device: self.0.device(), current, ..Survey::default() })
    }

    fn run(&mut self, request: &Request) -> Result<Outcome> {
        let compile_s = self.0.compile_s.filter(|_| request.config.get("compile") == Some(&true.into()));
        if let Some(limit) = request.timeouts.compiling.filter(|limit| Some(limit.as_secs_f64()) < compile_s)
        {
            return Ok(Outcome {
                wall_s: limit.as_secs_f64(),
                ..Outcome::failed(Status::Timeout, "gave up")
            });
        }
        let persistent = request.config.get("persistent_workers") == Some(&true.into());
        let is_half = request.config.get("precision") == Some(&"bf16".into());
        let is_larger = request.config.get("batch_size").and_then(Value::as_int) > Some(BATCH as i64);
        let model =
            if is_half || is_larger || compile_s.is_some() { self.0.model / 2.0 } else { self.0.model };
        let job = SimulatedScript { restart: if persistent { 0.0 } else { self.0.restart }, model, ..self.0 };
        let count = |name| request.config.get(name).and_then(Value::as_int);
        let (workers, copy_s) = (count("num_workers").unwrap_or(job.workers), job.copy.unwrap_or(0.0));
        let mut outcome = match request.probe {
            None | Some(Probe::FirstEpoch | Probe::Lines | Probe::Fix) => {
                job.burst(workers, job.model + copy_s, true, BATCHES)
            }
            Some(Probe::Loader) => job.burst(workers, 0.0, true, BATCHES),
            Some(Probe::Model) => job.burst(workers, job.model + copy_s - job.drift, false, BATCHES),
            Some(Probe::Phases) => job.burst(workers, job.model + copy_s, false, BATCHES),
            Some(Probe::Validation) if job.validation.is_none() => Outcome::default(),
            Some(Probe::Validation) => {
                let workers = count("validation.num_workers").unwrap_or(0);
                let mut pass = job.burst(workers, job.model / 10.0, true, 20);
                let (window_s, busy_s) =
                    ((20 * BATCH) as f64 / pass.rate.unwrap().per_s, 20.0 * job.model / 1e4);
                pass.reading = Some(Reading {
                    steps: 0..12,
                    window_s,
                    wait_share: 1.0 - busy_s / window_s,
                    restart_s: None,
                });
                pass
            }
        };
        if request.probe == Some(Probe::Validation) {
            outcome.ready.iter_mut().for_each(|ready| ready.cadence = job.validation);
            let (rounds, loader_keys) = (u64::from(job.validation.is_some()), vec!["other".to_owned()]);
            outcome.schedule =
                Some(Schedule { steps: 2000, whole_epochs: 20, rounds, loader_keys, ..Schedule::default() });
            let loading = Loading { computing_share: f64::from(!job.sleeps), ..Loading::default() };
            outcome.inspection =
                Some(Box::new(Inspection { loading: Some(loading), ..Inspection::default() }));
        }
        if let Some(ready) = outcome.ready.as_mut().filter(|_| persistent) {
            ready.effective.insert("persistent_workers".to_owned(), true.into());
        }
        if let Some(ready) = outcome.ready.as_mut().filter(|_| is_half) {
            ready.effective.insert("precision".to_owned(), "bf16".into());
            ready.float32_layers = request.script.float32_layers.concat();
        }
        outcome
            .rounding
            .extend(job.rounding.filter(|_| !request.script.check_rounding.is_empty()).map(|found| found()));
        if request.inspect && (job.copied_pages.is_some() || job.read_steps.is_some()) {
            let (copied_pages, job_steps) = (job.copied_pages.map(|found| found()), job.read_steps);
            outcome.inspection =
                Some(Box::new(Inspection { copied_pages, job_steps, ..Inspection::default() }));
        }
        if job.inspects_loading && request.inspect {
            let sample_s = job.load / 1e3 / BATCH as f64;
            let loading =
                Some(Loading { sample_s, computing_share: f64::from(!job.sleeps), ..Loading::default() });
            outcome.inspection = Some(Box::new(Inspection { loading, ..Inspection::default() }));
        }
        if let Some(plan) = &request.script.proof {
            let mut side = job.side(plan, &outcome);
            if !request.cold {
                (side.ending, outcome.block) = (SideEnd::Loop, true);
            }
            job.in_proof.inspect(|change| change(&request.config, &mut side));
            outcome.side = Some(Box::new(side));
        }
        if request.probe == Some(Probe::Lines) {
            outcome.profile = job.profile.map(|found| found().into());
        }
        if request.script.check_data {
            let found =
                Hazard { site: Some("data.py:7".to_owned()), ..Hazard::of_kind(HazardKind::Unreadable) };
            let hazards = job.hazard.map(|kind| Hazard { kind, ..found }).into_iter().collect();
            outcome.data_check = Some(Box::new(DataCheck { hazards, epochs: 2, ..DataCheck::default() }));
        }
        if request.probe == Some(Probe::Phases) || request.probe == Some(Probe::Model) && job.copy.is_none() {
            let share = job.optimizer_share.unwrap_or(0.1);
            let [forward_s, backward_s, optimizer_s] =
                [0.3, 0.7 - share, share].map(|share| share * job.model);
            outcome.phases = Some(Phases { copy_s, forward_s, backward_s, optimizer_s, ..Phases::default() });
        }
        // As a real burst is: a start, and then the longest window.
        Ok(Outcome { wall_s: job.burst_s, startup_s: Some(job.burst_s - 0.3), ..outcome })
    }
}
