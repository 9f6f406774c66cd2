//! The training step: copy to the device, forward, backward and update, in each compile mode.

mod optimizer;
mod stopwatch;
#[cfg(test)]
mod tests;
mod trace;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use autotune::worker::protocol::Phases;
use autotune::worker::{Config, Value, knob};
use tch::{Device, Kind, Reduction, Tensor};

use crate::bridge::{self, cuda};
use crate::data::Batch;
use crate::model::Model;
use crate::settings::{self, Compile, Precision, Settings};
use optimizer::{LossScaler, Optimizer};
use stopwatch::Stopwatch;
use trace::Trace;

/// Keeps gradients from shrinking to subnormal numbers, which slow a CPU down, once a small data
/// set has been learnt.
const LABEL_SMOOTHING: f64 = 0.1;
/// How many steps the host may issue ahead of a GPU. That is enough to keep it busy, and keeps few pinned
/// batches waiting for their copy.
const MAX_LEAD: usize = 4;

pub struct Trainer {
    model: Model,
    optimizer: Optimizer,
    settings: Settings,
    executor: Executor,
    /// The batch on a GPU. Each step refills it, so that a graph finds it at the same address.
    staged: Option<Batch>,
    passes: usize,
    watch: Stopwatch,
    /// The type of the last layer's output and the strides of the input, as last seen.
    seen: Option<(Kind, Vec<i64>)>,
}

/// What runs the forward and backward pass. Compiled modes take over during the first step.
enum Executor {
    Eager,
    Trace(Trace),
    Graph { graph: cuda::Graph, loss: Tensor, capture_time: Duration },
}

pub struct StepResult {
    /// On the device, and valid until the next step.
    pub loss: Tensor,
    pub compiling: bool,
    pub phases: Option<Phases>,
}

impl Trainer {
    pub fn new(model: &str, classes: usize, settings: &Settings, device: Device, seed: u64) -> Result<Self> {
        if settings.threads as i32 != tch::get_num_threads() {
            tch::set_num_threads(settings.threads as i32);
        }
        tch::Cuda::cudnn_set_benchmark(settings.cudnn_benchmark);
        bridge::set_tf32(settings.precision == Precision::Tf32)?;
        if settings.compile == Compile::CudaGraph {
            cuda::leave_default_stream()?;
        }
        let model = Model::new(model, classes, settings, device, seed)?;
        let scaler = (settings.precision == Precision::Fp16).then(|| LossScaler::new(device)).transpose()?;
        let optimizer = Optimizer::new(&model.weights, scaler)?;
        let executor = Executor::Eager;
        Ok(Self {
            model,
            optimizer,
            settings: *settings,
            executor,
            staged: None,
            passes: 0,
            watch: Stopwatch::default(),
            seen: None,
        })
    }

    /// Makes each step report its phases. A CUDA graph runs forward and backward as one, and so has none.
    pub fn time_phases(&mut self) {
        if self.settings.compile != Compile::CudaGraph {
            self.watch = Stopwatch::on(self.device());
        }
    }

    /// Trains on one batch, and updates the weights if that completes an accumulation.
    pub fn step(&mut self, batch: &Batch) -> Result<StepResult> {
        self.watch.start();
        let batch = self.stage(batch)?;
        if self.staged.is_some() {
            self.watch.lap(|phases| &mut phases.copy_s)?;
        }
        let began = Instant::now();
        let loss = self.pass(&batch)?;
        let compiling = match &mut self.executor {
            _ if self.passes == 0 => self.settings.compile != Compile::Eager,
            Executor::Trace(trace) => trace.count_run(began.elapsed()),
            _ => false,
        };
        self.passes += 1;
        if self.passes.is_multiple_of(self.accumulation()) {
            self.optimizer.update(&self.model.weights)?;
            self.clear_gradients()?;
            self.watch.lap(|phases| &mut phases.optimizer_s)?;
        }
        if self.passes == 1 && self.settings.compile == Compile::CudaGraph {
            self.capture(&batch)?;
        }
        if self.device().is_cuda() {
            cuda::limit_lead(MAX_LEAD)?;
        }
        Ok(StepResult { loss, compiling, phases: self.watch.take() })
    }

    fn stage(&mut self, batch: &Batch) -> Result<Batch> {
        let device = self.device();
        if device == Device::Cpu {
            return Ok(batch.share());
        }
        let staged = match &mut self.staged {
            Some(staged) => staged,
            none => none.insert(batch.empty_on(device)?),
        };
        for (target, source) in [(&mut staged.images, &batch.images), (&mut staged.labels, &batch.labels)] {
            if self.settings.pin_memory {
                bridge::copy_async(target, source)?
            } else {
                target.f_copy_(source)?
            }
        }
        Ok(staged.share())
    }

    /// Forward and backward. Returns the loss.
    fn pass(&mut self, Batch { images, labels }: &Batch) -> Result<Tensor> {
        let kind = self.settings.precision.kind();
        let logits = match &self.executor {
            Executor::Graph { graph, loss, .. } => return graph.replay().map(|()| loss.shallow_clone()),
            Executor::Trace(trace) => trace.forward(images)?,
            Executor::Eager if self.settings.compile == Compile::Trace => {
                let (trace, logits) = Trace::record(&self.model, images, kind)?;
                self.executor = Executor::Trace(trace);
                logits
            }
            Executor::Eager => bridge::autocast(images, kind, || self.model.forward(images))?,
        };
        self.seen = Some((logits.f_kind()?, images.stride()));
        let logits = logits.f_to_kind(Kind::Float)?;
        let loss =
            logits.f_cross_entropy_loss(labels, None::<Tensor>, Reduction::Mean, -100, LABEL_SMOOTHING)?;
        self.watch.lap(|phases| &mut phases.forward_s)?;
        match self.accumulation() {
            1 => self.optimizer.backward(&loss)?,
            passes => self.optimizer.backward(&loss.f_div_scalar(passes as f64)?)?,
        }
        self.watch.lap(|phases| &mut phases.backward_s)?;
        Ok(loss.f_detach()?)
    }

    /// A graph repeats what its capture saw: it overwrites gradients that were absent then, and
    /// adds to those that were present. Either way they must stay at their addresses.
    fn clear_gradients(&self) -> Result<()> {
        match self.executor {
            Executor::Graph { .. } if self.accumulation() == 1 => Ok(()),
            Executor::Graph { .. } => bridge::clear_gradients(&self.model.weights, true),
            _ => bridge::clear_gradients(&self.model.weights, false),
        }
    }

    /// Records one pass. The eager step before it has run cuDNN's search and every lazy set-up,
    /// which cannot be captured.
    fn capture(&mut self, batch: &Batch) -> Result<()> {
        crate::device::wait(self.device())?;
        let began = Instant::now();
        let (graph, loss) = cuda::Graph::capture(|| self.pass(batch))?;
        self.executor = Executor::Graph { graph, loss, capture_time: began.elapsed() };
        Ok(())
    }

    pub fn device(&self) -> Device {
        self.model.weights[0].device()
    }

    pub fn accumulation(&self) -> usize {
        self.settings.grad_accumulation
    }

    pub fn compile_time(&self) -> Option<Duration> {
        match &self.executor {
            Executor::Eager => None,
            Executor::Trace(trace) => Some(trace.compile_time()),
            Executor::Graph { capture_time, .. } => Some(*capture_time),
        }
    }

    /// The model's knobs, read from the last pass and from libtorch.
    pub fn effective(&self) -> Result<Config> {
        let (kind, input_strides) = self.seen.as_ref().context("no step has run")?;
        let flags = bridge::flags()?;
        let precision = match kind {
            Kind::Half => "fp16",
            Kind::BFloat16 => "bf16",
            _ if flags.tf32 && self.device().is_cuda() => "tf32",
            _ => "fp32",
        };
        let compile: Value = match self.executor {
            Executor::Eager => false.into(),
            Executor::Trace(_) => "trace".into(),
            Executor::Graph { .. } => "cuda-graph".into(),
        };
        let channels_last = input_strides[1] == 1 && self.model.weights[0].stride()[1] == 1;
        Ok(settings::config([
            (knob::PRECISION, precision.into()),
            (knob::COMPILE, compile),
            (knob::CHANNELS_LAST, channels_last.into()),
            (knob::CUDNN_BENCHMARK, flags.cudnn_benchmark.into()),
            (knob::THREADS, i64::from(tch::get_num_threads()).into()),
            (knob::GRAD_ACCUMULATION, (self.accumulation() as i64).into()),
        ]))
    }
}
