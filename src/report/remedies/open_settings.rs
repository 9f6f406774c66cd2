//! The settings that are worth advising: they can act on this machine and job, are not in use, and were not tried.

use crate::analysis::diagnosis::Diagnosis;
use crate::journal::Environment;
use crate::policy::ranking::SHORTEST_COMPILATION_S;
use crate::protocol::trial::Ready;
use crate::report::Report;
use crate::space::{Value, knob};

/// Compiling is advised only for a job that is long enough to repay it by saving this share of its time.
const SAVED_BY_COMPILING: f64 = 0.2;
/// Fusing an optimizer that takes less of a step gains too little.
const OPTIMIZER_SHARE: f64 = 0.1;

/// Each method that gives words gives what follows "Try".
pub struct OpenSettings<'a> {
    pub report: &'a Report,
    pub diagnosis: &'a Diagnosis,
}

impl OpenSettings<'_> {
    /// The baseline's value, unless the knob cannot act.
    pub fn own(&self, name: &str) -> Option<&Value> {
        let (plan, ready) = (&self.report.record.plan, self.ready()?);
        let acts = !plan.inert.contains_key(name) && !ready.inert.contains_key(name);
        plan.baseline.get(name).or(ready.effective.get(name)).filter(|_| acts)
    }

    /// Whether a trial has had a value other than the baseline's that `counts` accepts.
    pub fn was_tried(&self, name: &str, counts: impl Fn(&Value) -> bool) -> bool {
        let own = self.report.record.plan.baseline.get(name);
        let mut values = self.report.standings.entries().iter().filter_map(|it| it.trial.config.get(name));
        values.any(|value| Some(value) != own && counts(value))
    }

    /// Whether a flag or a mode is off, could act, and was not tried.
    pub fn can_turn_on(&self, name: &str) -> bool {
        self.own(name) == Some(&false.into()) && !self.was_tried(name, |_| true)
    }

    pub fn half_precision(&self) -> Option<String> {
        let Environment { device, machine, .. } = &self.report.record.environment;
        let half = match device.id.is_cuda() {
            true if device.is_before_ampere() => "fp16",
            true => "bf16",
            false => Some("bf16").filter(|_| device.id.is_cpu() && machine.cpu_has_bf16)?,
        };
        let is_half = |value: &Value| value.is_among(knob::HALF_PRECISIONS);
        let is_open = !is_half(self.own(knob::PRECISION)?) && !self.was_tried(knob::PRECISION, is_half);
        is_open.then(|| half.to_owned())
    }

    pub fn compiling(&self) -> Option<String> {
        let pays =
            self.diagnosis.job_s.is_none_or(|job_s| SAVED_BY_COMPILING * job_s > SHORTEST_COMPILATION_S);
        (pays && self.can_turn_on(knob::COMPILE)).then(|| "compiling".to_owned())
    }

    /// These remove the launches of single kernels, so they help even a model that is compiled.
    pub fn cuda_graphs(&self) -> Option<String> {
        let is_plain =
            self.own(knob::COMPILE) == Some(&true.into()) && !self.was_tried(knob::COMPILE, |_| true);
        let is_open = self.is_cuda() && (is_plain || self.compiling().is_some());
        is_open.then(|| "compiling with CUDA graphs".to_owned())
    }

    pub fn channels_last(&self) -> Option<String> {
        (self.is_cuda() && self.can_turn_on(knob::CHANNELS_LAST)).then(|| "channels_last".to_owned())
    }

    pub fn fused_optimizer(&self) -> Option<String> {
        let share = self.diagnosis.phases?.optimizer_s / self.diagnosis.steady_step_s;
        (share >= OPTIMIZER_SHARE && self.can_turn_on(knob::FUSED_OPTIMIZER))
            .then(|| "a fused optimizer".to_owned())
    }

    /// One thread for each core, where the job has another number.
    pub fn threads(&self) -> Option<String> {
        let cores = self.report.record.cores_per_rank() as i64;
        let is_cpu = self.report.record.environment.device.id.is_cpu();
        let is_open = self.own(knob::THREADS)?.as_int()? != cores && !self.was_tried(knob::THREADS, |_| true);
        (is_cpu && is_open).then(|| format!("torch.set_num_threads({cores})"))
    }

    fn is_cuda(&self) -> bool {
        self.report.record.environment.device.id.is_cuda()
    }

    fn ready(&self) -> Option<&Ready> {
        self.report.standings.baseline()?.outcome().ready.as_deref()
    }
}
