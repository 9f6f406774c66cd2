//! Sets the model's quantities, each from the most direct measurement that there is of it.

use super::priors::{self, GUESSED, INFERRED, MEASURED, Quantity, quantity};
use super::{Pipeline, PipelineSettings, Shares};
use crate::protocol::inspection::Loading;
use crate::protocol::trial::Phases;
use crate::space::Config;
use crate::trial::Outcome;

/// With workers, a loop that waits for this share of its time goes at their pace.
const STARVED: f64 = 0.2;

/// What has been measured with one configuration.
#[derive(Clone, Copy)]
pub struct Measurements<'a> {
    pub config: &'a Config,
    pub trial: &'a Outcome,
    /// The model alone, and the loader alone with no workers.
    pub model: Option<&'a Outcome>,
    pub inline_loader: Option<&'a Outcome>,
    pub phases: Option<Phases>,
    pub loading: Option<&'a Loading>,
    pub cores_per_rank: usize,
    pub gpu: bool,
}

impl Measurements<'_> {
    /// `None` unless the trial has a rate.
    pub fn pipeline(&self) -> Option<Pipeline> {
        let (trial, cores, ranks) = (self.trial, self.cores_per_rank as f64, self.trial.rank_count() as f64);
        let batch = trial.samples_per_step().map_or(1.0, |samples| samples / ranks);
        let read_back = |name: &str| trial.ready.as_ref()?.effective.get(name);
        let reference = PipelineSettings { workers: 0.0, persistent: false, threads: cores, batch }
            .with(read_back)
            .with(|name| self.config.get(name));
        let sample_s = sample_s(trial)?;
        let load_s = self.load_s(sample_s, reference.workers);
        let first_thread_use = self.first_thread_use();
        Some(Pipeline {
            cores,
            gpu: self.gpu,
            reference,
            ranks,
            samples_per_epoch: trial.samples_per_epoch().map(|samples| samples / ranks),
            load_s,
            load_cpu_share: self.load_cpu_share(reference.workers),
            model_s: self.model_s(sample_s, reference.workers),
            shares: self.shares(first_thread_use),
            first_thread_use,
            other_thread_use: self.other_thread_use(first_thread_use, reference.threads.min(cores)),
            worker_start_s: self.worker_start_s(&reference, load_s.median),
        })
    }

    fn by_device(&self, (cpu, gpu): (Quantity, Quantity)) -> Quantity {
        if self.gpu { gpu } else { cpu }
    }

    /// The time of a sample without the share of starting each epoch, split into waiting for it and training on it.
    fn split_s(&self, sample_s: f64) -> Option<(f64, f64)> {
        let (trial, reading) = (self.trial, self.trial.reading.as_ref()?);
        let steady_s = sample_s * (1.0 - trial.restart_share().unwrap_or(0.0));
        // Where whole epochs were timed, the waits include the restarts.
        let training_s =
            (1.0 - reading.wait_share) * if reading.restart_s.is_some() { steady_s } else { sample_s };
        Some(((steady_s - training_s).max(1e-3 * sample_s), training_s.max(1e-3 * sample_s)))
    }

    fn load_s(&self, sample_s: f64, workers: f64) -> Quantity {
        if let Some(probed_s) = self.inline_loader.and_then(self::sample_s) {
            return quantity(probed_s, MEASURED);
        }
        let inspected_s = self.loading.map(|loading| loading.sample_s).filter(|&seconds| seconds > 0.0);
        match (self.split_s(sample_s), inspected_s) {
            (Some((waiting_s, _)), _) if workers < 1.0 && !self.gpu => quantity(waiting_s, MEASURED),
            // A GPU works on during a part of the wait.
            (Some((waiting_s, _)), _) if workers < 1.0 => {
                quantity(waiting_s.max(inspected_s.unwrap_or(0.0)), INFERRED)
            }
            (_, Some(inspected_s)) => quantity(inspected_s, INFERRED),
            (Some((waiting_s, training_s)), None) if waiting_s > STARVED * sample_s => {
                quantity(workers * (waiting_s + training_s), GUESSED)
            }
            _ => quantity(sample_s * workers.max(1.0) / 2.0, GUESSED),
        }
    }

    /// Sleep is read from the loading thread alone, so a lock, or decoding in other threads, looks like storage.
    fn load_cpu_share(&self, workers: f64) -> Quantity {
        let of_inline = |inline: &Outcome| {
            let usage = inline.usage;
            let blocked = usage.blocked_share.or(usage.computing_share.map(|share| 1.0 - share))?;
            Some(1.0 - blocked / inline.wait_share().filter(|&share| share > 0.0)?)
        };
        // Workers that are starved of cores keep them all busy.
        let of_workers = || {
            let usable = workers.min(self.cores_per_rank as f64) * self.trial.rank_count() as f64;
            self.trial
                .usage
                .busy_cores
                .filter(|_| self.trial.wait_share() > Some(STARVED))
                .map(|busy| busy / usable)
        };
        let measured = self.inline_loader.and_then(of_inline).or(self.loading.map(|it| it.computing_share));
        let inferred = || if workers < 1.0 { of_inline(self.trial) } else { of_workers() };
        let with = |sd| move |share: f64| quantity(share.clamp(0.01, 0.99), sd);
        measured.map(with(INFERRED)).or(inferred().map(with(GUESSED))).unwrap_or(priors::LOAD_CPU_SHARE)
    }

    fn model_s(&self, sample_s: f64, workers: f64) -> Quantity {
        match (self.model.and_then(self::sample_s), self.split_s(sample_s)) {
            // The probe repeats one batch, and so misses what new shapes cost. Only workers could explain a longer step.
            (Some(probed_s), Some((_, training_s))) if workers < 1.0 => {
                quantity(probed_s.max(training_s), MEASURED)
            }
            (Some(probed_s), _) => quantity(probed_s, MEASURED),
            // Workers may have taken the model's cores.
            (None, Some((_, training_s))) => {
                quantity(training_s, if workers < 1.0 { MEASURED } else { INFERRED })
            }
            (None, None) => quantity(sample_s / 2.0, GUESSED),
        }
    }

    /// Waiting for a free core does not count as sleep, so a busy machine does not lower this share.
    fn first_thread_use(&self) -> f64 {
        let blocked = self.model.and_then(|model| model.usage.blocked_share);
        blocked.map_or(priors::FIRST_THREAD_USE, |share| (1.0 - share).clamp(0.01, 1.0))
    }

    /// Idle threads spin for a while, which takes cores from the workers although they compute nothing.
    fn other_thread_use(&self, first_thread_use: f64, threads: f64) -> Quantity {
        let busy = self.model.and_then(|model| Some(model.usage.busy_cores? / model.rank_count() as f64));
        busy.filter(|_| threads > 1.0).map_or(self.by_device(priors::OTHER_THREAD_USE), |busy| {
            quantity(((busy - first_thread_use) / (threads - 1.0)).clamp(0.02, 0.98), 2.0 * INFERRED)
        })
    }

    fn shares(&self, first_thread_use: f64) -> Shares {
        let (copy, optimizer, passes) = match self.phases.and_then(|phases| phases.scaled_to(1.0)) {
            Some(shares) => (shares.copy_s, shares.optimizer_s, shares.forward_s + shares.backward_s),
            None => {
                let copy = if self.gpu { priors::COPY_SHARE } else { 0.0 };
                (copy, priors::OPTIMIZER_SHARE, 1.0 - copy - priors::OPTIMIZER_SHARE)
            }
        };
        let (kernels, launching) = if self.gpu {
            let busy = self.model.and_then(|model| model.usage.gpu_busy_share).unwrap_or(1.0);
            (passes * busy, passes * (1.0 - busy))
        } else {
            // Where the training thread sleeps, it does so in the passes, as a model that calls a service does.
            ((passes - (1.0 - first_thread_use)).max(0.0), 0.0)
        };
        Shares { copy, kernels, launching, optimizer }
    }

    fn worker_start_s(&self, reference: &PipelineSettings, load_s: f64) -> Quantity {
        let restart_s = self.trial.restart_s().filter(|_| reference.workers >= 1.0 && !reference.persistent);
        let start_s =
            restart_s.map(|restart_s| (restart_s - load_s * reference.batch) / (reference.workers + 1.0));
        start_s
            .filter(|&start_s| start_s > priors::WORKER_START_S.median)
            .map_or(priors::WORKER_START_S, |start_s| quantity(start_s, INFERRED))
    }
}

/// The time that one rank takes for a sample.
fn sample_s(outcome: &Outcome) -> Option<f64> {
    Some(outcome.rank_count() as f64 / outcome.rate?.per_s).filter(|seconds| seconds.is_normal())
}
