//! Whether the model learns as well with another recipe: what the runs of `verify --quality` show.
//!
//! A *candidate* is a configuration of the sweep. It has one *variant* for each learning rate that it is tried with,
//! and is judged by the better. A variant has one *run* for each seed.

pub mod candidates;
mod limits;
pub mod runs;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;

use self::candidates::{batch_ratio, learning_rate_factors, with_factor};
use self::runs::{Reference, Run, Seeds, run_end};
pub use self::summary::{QualityCheck, QualityEntry};
pub use self::verdict::QualityVerdict;
use self::verdict::{Gap, Noise};
use super::Standings;
use crate::journal::{QualityPlan, Record, Trial};
use crate::policy::quality::SAME_SAMPLES;
use crate::space::{Config, knob};
use crate::trial::Status;
use crate::trial::curve::RunEnd;

/// The check so far. It exists once the baseline's first run has given a validation loss.
pub struct Quality<'a> {
    record: &'a Record,
    standings: &'a Standings,
    pub plan: &'a QualityPlan,
    pub reference: Reference<'a>,
    pub baseline: Seeds<'a>,
    /// `None` until the baseline has had two seeds.
    noise: Option<Noise>,
}

pub struct Candidate<'a> {
    pub config: &'a Config,
    /// In the order in which they are tried.
    pub variants: Vec<Variant<'a>>,
}

pub struct Variant<'a> {
    /// The candidate's configuration, with the factors for its learning rate and its schedule.
    pub config: Config,
    pub runs: Vec<Run<'a>>,
    pub finding: Finding,
}

/// What a variant's runs show.
#[derive(Clone, Debug)]
pub enum Finding {
    NotRun,
    /// A run has diverged or crashed, for this reason.
    Failed(String),
    Dropped,
    /// The runs cannot be held against the baseline's, for this reason.
    NotComparable(String),
    /// `verdict` is for as much of the job as was run.
    Compared {
        gap: Gap,
        verdict: QualityVerdict,
        is_in_doubt: bool,
    },
}

impl Finding {
    fn verdict(&self) -> QualityVerdict {
        match self {
            Self::Failed(_) | Self::Dropped => QualityVerdict::Worse,
            Self::NotRun | Self::NotComparable(_) => QualityVerdict::Unknown,
            Self::Compared { verdict, .. } => *verdict,
        }
    }
}

impl<'a> Candidate<'a> {
    /// The variant with the better verdict, and then the lower loss. One that has not run may yet be the better.
    pub fn best(&self) -> &Variant<'a> {
        let rank = |variant: &Variant| match &variant.finding {
            Finding::Compared { gap, verdict, .. } => (*verdict, 0, gap.last),
            other @ Finding::Dropped => (other.verdict(), 1, 0.0),
            other => (other.verdict(), 2, 0.0),
        };
        let better = |one: &'_ Variant, other: &'_ Variant| rank(other) < rank(one);
        self.variants[1..]
            .iter()
            .fold(&self.variants[0], |best, next| if better(best, next) { next } else { best })
    }
}

/// The runs under the present plan.
pub fn trials<'a>(record: &'a Record, config: &Config) -> Vec<&'a Trial> {
    let mut trials = record.quality_trials();
    trials.retain(|trial| trial.config == *config);
    trials.sort_by_key(|trial| trial.purpose.seed());
    trials
}

impl<'a> Quality<'a> {
    pub fn of(record: &'a Record, standings: &'a Standings) -> Option<Self> {
        let (plan, trials) = (record.quality.as_ref()?, trials(record, &record.plan.baseline));
        let reference = trials.iter().find_map(|trial| Reference::new(trial))?;
        let length = Run::new(reference.trial, &reference).last_share();
        let runs = trials.into_iter().map(|trial| Run::new(trial, &reference));
        let gets_as_far =
            |run: &Run| run.end().is_some() && run.last_share() >= (1.0 - SAME_SAMPLES) * length;
        let baseline = Seeds::of(runs.filter(gets_as_far))?;
        let noise = Noise::of(&baseline, reference.curve.traits.first_loss);
        Some(Self { record, standings, plan, reference, baseline, noise })
    }

    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        let candidate = |config: &'a Config| {
            let factors =
                learning_rate_factors(batch_ratio(self.record, config), self.reference.curve.traits.uses_sgd);
            Candidate { config, variants: factors.into_iter().map(|it| self.variant(config, it)).collect() }
        };
        self.plan.candidates.iter().map(candidate).collect()
    }

    fn variant(&self, candidate: &Config, learning_rate_factor: f64) -> Variant<'a> {
        let config = with_factor(candidate, knob::LEARNING_RATE_FACTOR, learning_rate_factor);
        let schedule_factor = self.schedule_factor(candidate).unwrap_or(1.0);
        let config = with_factor(&config, knob::SCHEDULE_FACTOR, schedule_factor);
        let runs = trials(self.record, &config).into_iter().map(|trial| Run::new(trial, &self.reference));
        let runs: Vec<Run> = runs.filter(|run| run.end() != Some(RunEnd::OtherSchedule)).collect();
        Variant { finding: self.judge(&runs), config, runs }
    }

    /// The factor that should keep the schedule the same in samples. A schedule that the script builds from its
    /// loader's length needs 1, and one of fixed steps needs the batch's. `None` once both have failed.
    fn schedule_factor(&self, candidate: &Config) -> Option<f64> {
        let ratio = batch_ratio(self.record, candidate);
        let has_failed = |is_sped_up: bool| {
            self.record.quality_trials().into_iter().any(|trial| {
                run_end(trial) == Some(RunEnd::OtherSchedule)
                    && batch_ratio(self.record, &trial.config) == ratio
                    && trial.config.contains_key(knob::SCHEDULE_FACTOR) == is_sped_up
            })
        };
        [(false, 1.0), (true, ratio)]
            .into_iter()
            .find(|&(is_sped_up, _)| !has_failed(is_sped_up))
            .map(|it| it.1)
    }

    fn judge(&self, runs: &[Run]) -> Finding {
        let not_comparable = |why: &str| Finding::NotComparable(why.to_owned());
        if let Some(outcome) = runs.iter().map(|run| &run.trial.outcome).find(|it| it.status.has_failed()) {
            let why =
                format!("its run failed: {}", outcome.message.as_deref().unwrap_or(outcome.status.into()));
            let is_its_own = matches!(outcome.status, Status::Diverged | Status::Crashed | Status::Oom);
            return if is_its_own { Finding::Failed(why) } else { Finding::NotComparable(why) };
        } else if runs.is_empty() {
            return Finding::NotRun;
        } else if runs.iter().any(|run| run.end() == Some(RunEnd::ClearLoser)) {
            return Finding::Dropped;
        }
        let is_late = |own: &Seeds| own.last_share() >= (1.0 - SAME_SAMPLES) * self.baseline.last_share();
        let Some(own) = Seeds::of(runs.iter().cloned()).filter(is_late) else {
            return not_comparable("it was not validated near the end of its training");
        };
        let validated = own.0[0].validated_samples as f64 / self.baseline.0[0].validated_samples as f64;
        if (validated - 1.0).abs() > SAME_SAMPLES {
            return not_comparable("it was validated on other samples than the baseline");
        }
        let Some(noise) = &self.noise else {
            return not_comparable("the baseline has run with only one seed");
        };
        if !noise.shows_learning() {
            return not_comparable("the baseline's own validation loss does not clearly fall");
        }
        let gap = Gap::between(&own, &self.baseline);
        match gap.verdict(noise) {
            QualityVerdict::Worse if self.goes_further(&runs[0]) && !self.keeps_schedule(&runs[0]) => {
                not_comparable(
                    "the script counts steps and sets its own learning rate, so its schedule was cut short",
                )
            }
            verdict => Finding::Compared { gap, verdict, is_in_doubt: gap.is_in_doubt(noise) },
        }
    }

    /// Whether the script would have trained on more samples than the baseline, as one that counts steps does.
    fn goes_further(&self, run: &Run) -> bool {
        self.reference.is_whole() && run.end() == Some(RunEnd::Limit)
    }

    fn keeps_schedule(&self, run: &Run) -> bool {
        let curve = run.trial.outcome.curve.as_ref();
        curve.is_none_or(|curve| curve.keeps_to(&self.learning_rates(&run.trial.config)))
    }

    /// The baseline's by samples, with the factor of `config`.
    fn learning_rates(&self, config: &Config) -> Vec<(f64, f64)> {
        let factor = candidates::learning_rate_factor(config);
        self.reference.curve.learning_rates.iter().map(|&(samples, rate)| (samples, factor * rate)).collect()
    }

    /// The samples that the first rank trains on in the whole job.
    fn job_samples(&self) -> Option<f64> {
        let estimate = || Some(self.standings.job_samples()? / self.record.ranks() as f64);
        if self.reference.is_whole() { Some(self.reference.samples) } else { estimate() }
    }

    /// How long a run of `config` takes.
    pub fn run_s(&self, config: &Config) -> f64 {
        let whole = |trial: &&Trial| matches!(run_end(trial), Some(RunEnd::Script | RunEnd::Limit));
        let own = trials(self.record, config).into_iter().find(whole).map(|trial| trial.outcome.wall_s);
        own.unwrap_or_else(|| self.reference.trial.outcome.wall_s * relative_cost(self.standings, config))
    }
}

/// The time that training with `config` takes over the baseline's, by the sweep's trials.
pub fn relative_cost(standings: &Standings, config: &Config) -> f64 {
    let ratio = || Some(standings.baseline()?.rate()?.per_s / standings.of_config(config)?.rate()?.per_s);
    ratio().unwrap_or(1.0)
}

/// The time of the runs so far, as one slot would take it.
pub fn spent_s(record: &Record) -> f64 {
    record.quality_trials().iter().map(|trial| trial.outcome.wall_s).sum()
}
