//! The rules that name a bottleneck. Times are shares of the baseline's time per sample.

use serde::Serialize;
use strum::{Display, IntoStaticStr};

use super::Evidence;

/// A part that takes this share of the time is the bottleneck even when the model takes more, since
/// it could run beside the model instead.
pub const LARGE_SHARE: f64 = 1.0 / 3.0;
/// A step's overhead is the bottleneck only from this share, since a small model always has some.
const OVERHEAD_SHARE: f64 = 0.4;
/// Two bursts differ by about this much anyway.
const NOISE_SHARE: f64 = 0.1;
/// Workers cost more than they give when loading takes at most this share of the time without them.
const INLINE_SHARE: f64 = 0.75;
/// Below either of these times, loading is no more than the overhead of Python's calls.
const TRIVIAL_SAMPLE_S: f64 = 10e-6;
const TRIVIAL_BATCH_S: f64 = 0.5e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "kebab-case")]
pub enum Bottleneck {
    LoaderCpu,
    LoaderIo,
    LoaderOverhead(Overhead),
    /// The loop makes its own data by running the model, as reinforcement learning does.
    Collecting,
    /// The step does work besides the model's, or makes the model do more than is needed.
    StepOverhead,
    Transfer,
    /// Python, and not the kernels, takes much of the model's step.
    Python,
    Compute,
}

/// What takes a loader's time when the samples do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overhead {
    Workers,
    Restarts,
    Indexing,
}

impl Evidence<'_> {
    /// The bottleneck, and the gain if it took no time, where a probe shows that.
    pub fn bottleneck(&self) -> (Bottleneck, Option<f64>) {
        let gain = |time_left: f64| (1.0 / time_left).max(1.0);
        if self.loader_limits() && self.loader_share() >= self.overhead_share {
            return (self.loader_cause(), self.time(self.model_per_s).map(gain));
        }
        // With no loader, only collecting counts as waiting.
        if let Some(share) = self.baseline.wait_share().filter(|&share| !self.fed && share >= LARGE_SHARE) {
            return (Bottleneck::Collecting, Some(gain(1.0 - share)));
        }
        let loading = self.time(self.loader_per_s);
        let copy_share =
            self.phases.and_then(|phases| phases.scaled_to(1.0)).map_or(0.0, |shares| shares.copy_s);
        let model_share = 1.0 - self.overhead_share - self.loader_share();
        let has_overhead =
            self.overhead_share >= if model_share < 0.5 { 2.0 * NOISE_SHARE } else { OVERHEAD_SHARE };
        if copy_share < LARGE_SHARE {
            let without = |share: f64| {
                let left = (1.0 - share).max(loading.unwrap_or(0.0));
                (left > 0.0).then(|| gain(left))
            };
            let python = self.python_share_if_kernels_do_not_limit();
            let has_slow_code = self.slow_code.iter().any(|code| !code.is_in_loader);
            return match python {
                Some(python) if !has_overhead && !has_slow_code && python >= self.overhead_share => {
                    (Bottleneck::Python, without(python))
                }
                None if !has_overhead => (Bottleneck::Compute, loading.map(gain)),
                _ => (Bottleneck::StepOverhead, without(self.overhead_share)),
            };
        }
        let left = 1.0 - copy_share * (1.0 - self.loader_share());
        (Bottleneck::Transfer, Some(gain(left.max(loading.unwrap_or(0.0)))))
    }

    /// The kernels limit a step only if they take longer than Python and the step's other work together.
    fn python_share_if_kernels_do_not_limit(&self) -> Option<f64> {
        let split = self.model_split?;
        let waits_for_ranks = self.phases.and_then(|phases| phases.sync_share()) >= Some(LARGE_SHARE);
        (split.kernels < split.python + split.other && !waits_for_ranks).then_some(split.python)
    }

    pub fn loader_limits(&self) -> bool {
        let slower_half = self
            .time(self.loader_per_s)
            .zip(self.time(self.model_per_s))
            .is_some_and(|(loader, model)| loader > model);
        self.fed && self.loader_share() >= if slower_half { NOISE_SHARE } else { LARGE_SHARE }
    }

    /// The time that replayed batches save. Waits alone would miss workers that take the model's
    /// cores, and would count a wait during which a GPU is still at work.
    pub fn loader_share(&self) -> f64 {
        let waited =
            self.restart_share() + self.baseline.wait_share().unwrap_or(0.0) * (1.0 - self.restart_share());
        let waited =
            if self.timed_whole_epochs() { self.baseline.wait_share().unwrap_or(0.0) } else { waited };
        let saved = self.time(self.model_per_s).map_or(waited, |model| 1.0 - model);
        // The rest is noise between bursts: a loader cannot cost more than its own time, and on a
        // CPU it costs at least its waits.
        let on_cpu = self.baseline.ready.as_ref().is_some_and(|ready| ready.device.id.is_cpu());
        let own_time = self.time(self.loader_per_s).or(self.time(self.inspected_per_s).map(|it| waited + it));
        let most = if self.workers == 0 { waited } else { own_time.unwrap_or(1.0) };
        saved.min(most).max(if on_cpu { waited } else { 0.0 }).clamp(0.0, 1.0)
    }

    fn loader_cause(&self) -> Bottleneck {
        let lost = self.loader_share();
        let inline = self.time(self.inline_per_s);
        let workers_hurt = inline.is_some_and(|inline| {
            inline < lost && inline < INLINE_SHARE * self.time(self.loader_per_s).unwrap_or(lost)
        });
        if self.workers > 0 && workers_hurt {
            Bottleneck::LoaderOverhead(Overhead::Workers)
        } else if self.workers > 0 && self.restart_share() >= lost / 2.0 {
            Bottleneck::LoaderOverhead(Overhead::Restarts)
        } else if self.loading_is_trivial() {
            Bottleneck::LoaderOverhead(Overhead::Indexing)
        } else if self.pipeline.loading_sleeps() {
            Bottleneck::LoaderIo
        } else {
            Bottleneck::LoaderCpu
        }
    }

    fn loading_is_trivial(&self) -> bool {
        self.inline_per_s.is_some_and(|per_s| {
            let sample_s = self.baseline.rank_count() as f64 / per_s;
            sample_s < TRIVIAL_SAMPLE_S || sample_s * self.pipeline.reference.batch < TRIVIAL_BATCH_S
        })
    }

    fn restart_share(&self) -> f64 {
        self.baseline.restart_share().unwrap_or(0.0)
    }

    /// The waits then include the restarts.
    fn timed_whole_epochs(&self) -> bool {
        self.baseline.reading.as_ref().is_some_and(|reading| reading.restart_s.is_none())
    }

    fn time(&self, per_s: Option<f64>) -> Option<f64> {
        Some(self.both_per_s / per_s?)
    }
}
