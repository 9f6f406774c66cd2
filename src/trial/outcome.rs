//! The result of one trial, good or bad.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use super::curve::Curve;
use super::periodic::PeriodicWork;
use super::timeline::Timeline;
use super::typical;
use super::window::Reading;
use crate::protocol::data_check::DataCheck;
use crate::protocol::inspection::Inspection;
use crate::protocol::profile::Profile;
use crate::protocol::proof::Side;
use crate::protocol::rounding::Rounding;
use crate::protocol::trial::{Failure, Finding, Loader, Phases, Ready, Schedule, Step};
use crate::secrets::{Secrets, Syntax};
use crate::stats::{Rate, mean};
use crate::workload::sources::Checksums;

/// How a trial ended.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    /// Cut short as a clear loser. Its rate is rough.
    Pruned,
    Oom,
    Diverged,
    Timeout,
    Crashed,
    Unsupported,
}

impl Status {
    pub fn has_failed(self) -> bool {
        !matches!(self, Self::Ok | Self::Pruned)
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Oom => Self::Oom,
            Failure::Diverged => Self::Diverged,
            Failure::Unsupported => Self::Unsupported,
            Failure::Crashed => Self::Crashed,
        }
    }
}

/// What a trial took from the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The memory of the worker and its loader processes, with shared pages counted once.
    pub peak_host_bytes: Option<u64>,
    /// The most that the allocator reserved, which includes its cache of freed blocks.
    pub peak_gpu_bytes: Option<u64>,
    /// The most that tensors held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_gpu_bytes: Option<u64>,
    /// The average number of cores that the trial kept busy.
    pub busy_cores: Option<f64>,
    /// The share of the time that the training thread itself was running. Unlike `busy_cores`, it
    /// leaves out pool threads that spin while they wait.
    pub computing_share: Option<f64>,
    /// The share of the time that the training thread slept, as on storage. Waiting for a free core does not count.
    pub blocked_share: Option<f64>,
    /// The share of the usable cores that other programs took meanwhile.
    pub background_share: Option<f64>,
    /// The share of the time in which some program, this or another, waited for memory to be freed.
    pub memory_stall_share: Option<f64>,
    /// The bytes swapped in and out, on the whole machine.
    pub swap_bytes_per_s: Option<f64>,
    /// The share of the timed part in which the card ran a kernel, of this or another program.
    pub gpu_busy_share: Option<f64>,
    /// The most memory in use on the whole card.
    pub gpu_used_bytes: Option<u64>,
}

/// How one rank of a distributed job spent the timed steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    /// Waiting for its own batches.
    pub wait_share: Option<f64>,
    /// Waiting for the other ranks, in a probe that splits the steps.
    pub sync_share: Option<f64>,
}

/// Everything that is known about one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub status: Status,
    pub message: Option<String>,
    /// Present exactly when the trial has not failed.
    pub rate: Option<Rate>,
    /// Which steps the rate comes from.
    pub reading: Option<Reading>,
    /// The periodic work of which the rate holds the true share. Of a validation probe, the work that it
    /// found, or `None` if it could not hurry through the steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub periodic: Option<Vec<PeriodicWork>>,
    /// The time from launching the trial to asking for its first batch.
    pub startup_s: Option<f64>,
    /// The time from launching the trial to its end; 0 for a recorded result.
    pub wall_s: f64,
    /// The part of `startup_s` and of `wall_s` that went to starting a process which later trials use too.
    #[serde(skip_serializing_if = "is_default")]
    pub launch_s: f64,
    /// How often the user's command was started since the trial before.
    #[serde(skip_serializing_if = "is_default")]
    pub launches: u32,
    /// The trial ran as a block, in a process that was already training.
    #[serde(skip_serializing_if = "is_default")]
    pub block: bool,
    pub usage: Usage,
    pub ready: Option<Box<Ready>>,
    /// The parts of a step, summed over about the timed steps, in a probe that splits them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phases: Option<Phases>,
    /// The first few losses.
    pub losses: Vec<f64>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Box<Inspection>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_check: Option<Box<DataCheck>>,
    /// The checks of the values that no earlier trial had checked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounding: Vec<Rounding>,
    /// What a line probe found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Box<Profile>>,
    /// What a validation probe found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// The report of a side of the proof, which has no rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<Box<Side>>,
    /// What a run of `verify --quality` has reported. It has no rate either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub curve: Option<Box<Curve>>,
    #[serde(with = "super::packed")]
    pub steps: Vec<Step>,
    /// The course of a trial that ran for a set time. Only its first steps are in `steps`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Box<Timeline>>,
    /// The ranks in order, if there are several. Rates and counts of samples are then those of all together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// The project's files that the script has imported or read as configuration. In a journal, each
    /// is listed by the first trial that used it.
    #[serde(skip_serializing_if = "Checksums::is_empty")]
    pub sources: Checksums,
    /// Which of the slots ran the trial, in a sweep that has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<usize>,
    /// Slurm's name for the machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Outcome {
    pub fn failed(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: Some(message.into()), ..Self::default() }
    }

    /// Masks the secrets in the texts that may quote the script or its errors.
    pub fn mask(&mut self, secrets: &Secrets) {
        let mut texts: Vec<&mut String> =
            self.findings.iter_mut().map(|finding| &mut finding.message).collect();
        texts.extend(&mut self.message);
        texts.extend(self.rounding.iter_mut().filter_map(|check| check.harm.as_mut()));
        texts.extend(self.side.as_mut().and_then(|side| side.error.as_mut()));
        if let Some(inspection) = self.inspection.as_deref_mut() {
            texts.extend(&mut inspection.unpicklable);
            texts.extend(inspection.waste.iter_mut().filter_map(|waste| waste.obstacle.as_mut()));
            texts.extend(
                inspection.loading.as_mut().and_then(|loading| Some(&mut loading.slowest.as_mut()?.name)),
            );
        }
        for line in self.profile.iter_mut().flat_map(|profile| &mut profile.lines) {
            line.text = secrets.mask_source(&line.text, Syntax::Python);
        }
        let hazards = self.data_check.iter_mut().flat_map(|check| &mut check.hazards);
        texts.extend(hazards.filter_map(|hazard| hazard.state.as_mut()));
        texts.into_iter().for_each(|text| *text = secrets.mask(text));
    }

    /// The rate with the true share of periodic work that was found only after this trial.
    pub fn rate_with(&self, work: &[PeriodicWork]) -> Option<Rate> {
        let unaware = self.reading.as_ref().filter(|_| self.periodic.is_none() && !work.is_empty());
        let Some(reading) = unaware else { return self.rate };
        let loader = self.loader().cloned().unwrap_or_default();
        let evened = typical::with_periodic_share(&self.steps, work, &loader, 0.0).steps;
        let timed_s = |steps: &[Step]| {
            steps
                .get(reading.steps.clone())
                .unwrap_or_default()
                .iter()
                .map(|step| step.duration_s)
                .sum::<f64>()
        };
        let factor = reading.window_s / (reading.window_s + timed_s(&evened) - timed_s(&self.steps));
        self.rate.map(|rate| if factor.is_normal() && factor > 0.0 { rate.scaled(factor) } else { rate })
    }

    /// Makes [`Self::rate_with`] the outcome's own.
    pub fn count_in(&mut self, work: &[PeriodicWork]) {
        let (Some(before), Some(after)) = (self.rate, self.rate_with(work)) else { return };
        if let Some(reading) = self.reading.as_mut().filter(|_| self.periodic.is_none()) {
            reading.window_s *= before.per_s / after.per_s;
            reading.wait_share = (reading.wait_share * after.per_s / before.per_s).min(1.0);
            (self.rate, self.periodic) = (Some(after), Some(work.to_vec()));
        }
    }

    pub fn loader(&self) -> Option<&Loader> {
        self.ready.as_ref()?.loader.as_ref()
    }

    /// Whether the rate counts samples, and not steps.
    pub fn counts_samples(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.loader.is_some() || ready.counts_samples)
    }

    pub fn samples_per_epoch(&self) -> Option<f64> {
        self.loader()?.samples_per_epoch.filter(|&samples| samples > 0).map(|samples| samples as f64)
    }

    /// The mean size of a step, with an epoch's short last batch.
    pub fn samples_per_step(&self) -> Option<f64> {
        let batches = self.loader().and_then(|loader| loader.batches_per_epoch).filter(|&count| count > 0);
        let by_epoch = self.samples_per_epoch().zip(batches).map(|(samples, count)| samples / count as f64);
        by_epoch.or_else(|| mean(&self.steps.iter().map(|step| step.samples as f64).collect::<Vec<_>>()))
    }

    /// How much longer the first wave waited than the rate allows for, as for persistent workers to start.
    pub fn first_wave_extra_s(&self) -> Option<f64> {
        let wave = self.steps.get(..self.loader()?.wave.max(1) as usize)?;
        let steady_s = wave.len() as f64 * self.steady_step_s()? * self.wait_share()?;
        let waited_s: f64 = wave.iter().map(|step| step.wait_s).sum();
        Some((waited_s - steady_s - self.restart_s().unwrap_or(0.0)).max(0.0))
    }

    /// What a plain run would take until its first step is done, beyond an ordinary step.
    pub fn own_startup_s(&self) -> f64 {
        let checked_s = self.data_check.as_ref().map_or(0.0, |check| check.before_start_s);
        let first_s = self.steps.first().zip(self.step_s()).filter(|(first, _)| !first.one_off);
        let extra_s = first_s.map_or(0.0, |(first, step_s)| first.duration_s - first.wait_s - step_s);
        (self.startup_s.unwrap_or(0.0) - checked_s).max(0.0) + extra_s.max(0.0)
    }

    /// What the inspection and the data check added after the timing.
    fn checked_after_s(&self) -> f64 {
        self.inspection.as_ref().map_or(0.0, |found| found.took_s)
            + self.data_check.as_ref().map_or(0.0, |check| check.took_s)
    }

    /// The wall time without a launch that later trials share, and without the checks after the timing.
    pub fn own_time_s(&self) -> f64 {
        self.wall_s - self.launch_s - self.checked_after_s()
    }

    /// Counts in a launch that came before this trial, and that it has used.
    pub fn add_launch(&mut self, seconds: f64) {
        self.startup_s.iter_mut().for_each(|startup_s| *startup_s += seconds);
        self.launch_s += seconds;
        self.wall_s += seconds;
    }

    pub fn rank_count(&self) -> u64 {
        self.ready.as_ref().map_or(1, |ready| ready.other_ranks.saturating_add(1))
    }

    pub fn compile_s(&self) -> Option<f64> {
        self.ready.as_ref()?.compile_s
    }

    pub fn first_batch_s(&self) -> Option<f64> {
        self.steps.first().map(|step| step.wait_s)
    }

    pub fn wait_share(&self) -> Option<f64> {
        self.reading.as_ref().map(|reading| reading.wait_share)
    }

    /// The mean time of a step in the window.
    pub fn step_s(&self) -> Option<f64> {
        self.reading.as_ref().map(|reading| reading.window_s / reading.steps.len().max(1) as f64)
    }

    /// What starting and stopping the loader adds to each epoch. Where whole epochs were timed, that
    /// is how much longer their first wave and their last step waited than the steps between.
    pub fn restart_s(&self) -> Option<f64> {
        let reading = self.reading.as_ref()?;
        if reading.restart_s.is_some() {
            return reading.restart_s;
        }
        let wave = self.loader()?.wave.max(1) as usize;
        let timed = self
            .steps
            .get(reading.steps.clone())
            .filter(|timed| timed.first().is_some_and(|step| step.epoch_start))?;
        let waits_s = |steps: &[Step]| steps.iter().map(|step| step.wait_s).sum::<f64>();
        let extra_s = |epoch: &[Step]| {
            let inner = epoch.get(wave..epoch.len() - 1).unwrap_or_default();
            let usual_s = waits_s(inner) / inner.len().max(1) as f64;
            (waits_s(epoch) - usual_s * epoch.len() as f64).max(0.0)
        };
        mean(&timed.chunk_by(|_, next| !next.epoch_start).map(extra_s).collect::<Vec<_>>())
    }

    /// The share of the training time that goes to those restarts.
    pub fn restart_share(&self) -> Option<f64> {
        Some((self.restart_s()? * self.rate?.per_s / self.samples_per_epoch()?).min(1.0))
    }

    /// The mean step without its share of the restarts.
    pub fn steady_step_s(&self) -> Option<f64> {
        let reading = self.reading.as_ref()?;
        let restarts = self.steps.get(reading.steps.clone())?.iter().filter(|step| step.epoch_start).count();
        let included_s =
            restarts as f64 * self.restart_s().filter(|_| reading.restart_s.is_none()).unwrap_or(0.0);
        Some((reading.window_s - included_s) / reading.steps.len().max(1) as f64)
    }

    /// The mean time per finished epoch that went to validation and other work between epochs.
    pub fn pause_per_epoch_s(&self) -> Option<f64> {
        let last = self.steps.iter().rposition(|step| step.epoch_start).filter(|&index| index > 0)?;
        let finished = &self.steps[1..=last];
        let epochs = finished.iter().filter(|step| step.epoch_start).count();
        Some(finished.iter().map(|step| step.paused_s).sum::<f64>() / epochs as f64)
    }
}
