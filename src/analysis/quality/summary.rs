//! The result of `verify --quality`, as `summary.json` holds it.

use serde::Serialize;

use super::candidates::learning_rate_factor;
use super::runs::Seeds;
use super::{Candidate, Finding, Quality, QualityVerdict, Variant, relative_cost, spent_s};
use crate::space::{Config, knob};

/// The time that would settle a verdict is given with this much to spare.
const TIME_TO_SPARE: f64 = 1.3;

/// What all candidates were held against.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QualityCheck {
    /// The training samples that were validated on, where the script has no validation loss of its own.
    pub held_out_samples: Option<u64>,
    pub whole_job: bool,
    /// The share of the job that the runs have covered. `None` if its length is unknown.
    pub covered_share: Option<f64>,
    pub seeds: usize,
    /// The baseline's last validation loss, its deviation from seed to seed, and the time at which it first had it.
    pub loss: f64,
    pub deviation: Option<f64>,
    pub time_to_loss_s: Option<f64>,
    /// The size of the pictures on which the baseline was validated.
    pub image_size: Option<i64>,
    pub elapsed_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QualityEntry {
    pub config: Config,
    pub verdict: QualityVerdict,
    /// The baseline's time to its own last loss over this candidate's time to that loss.
    pub time_ratio: Option<f64>,
    pub time_to_loss_s: Option<f64>,
    pub loss: Option<f64>,
    pub image_size: Option<i64>,
    pub learning_rate_factor: f64,
    pub seeds: usize,
    /// Why the verdict is `unknown`, or was given without a last loss.
    pub reason: Option<String>,
    /// The value of `--for` that should give a verdict.
    pub settles_in_s: Option<f64>,
    /// With this batch size the script would train on more samples than the baseline, and was stopped there.
    pub counts_steps: bool,
    /// Whether its learning rate took the same course in samples as the baseline's.
    pub keeps_schedule: bool,
    /// The configuration with the factors that its patch is to have.
    #[serde(skip)]
    pub to_apply: Config,
}

impl Quality<'_> {
    pub fn check(&self) -> QualityCheck {
        let loss = self.baseline.last_loss();
        QualityCheck {
            held_out_samples: self.plan.held_out.map(|held_out| held_out.samples),
            whole_job: self.reference.is_whole(),
            covered_share: self.covered_share(),
            seeds: self.baseline.0.len(),
            loss,
            deviation: self.noise.map(|noise| noise.deviation),
            time_to_loss_s: self.baseline.time_to_s(loss),
            image_size: self.baseline.0[0].image_size,
            elapsed_s: spent_s(self.record),
        }
    }

    pub fn entries(&self) -> Vec<QualityEntry> {
        self.candidates().iter().map(|candidate| self.entry(candidate)).collect()
    }

    fn covered_share(&self) -> Option<f64> {
        Some((self.reference.samples / self.job_samples()?).min(1.0))
    }

    fn entry(&self, candidate: &Candidate) -> QualityEntry {
        let variant = candidate.best();
        let own = Seeds::of(variant.runs.iter().cloned());
        let (verdict, reason) = self.verdict(variant);
        // Where a loss levels off, ending lower by luck would pass for getting there much sooner.
        let ends_alike = match (&variant.finding, &self.noise) {
            (Finding::Compared { gap, verdict: QualityVerdict::AsGood, .. }, Some(noise)) => {
                !gap.is_a_lead(noise)
            }
            _ => false,
        };
        let goal = self.baseline.last_loss();
        let reaching = own.as_ref().filter(|_| verdict != QualityVerdict::Worse);
        let time_to_loss_s =
            reaching.and_then(|own| own.time_to_s(if ends_alike { own.last_loss() } else { goal }));
        let counts_steps = variant.runs.first().is_some_and(|run| self.goes_further(run));
        let mut to_apply = variant.config.clone();
        // The user has to shorten such a job, and then shortens its schedule too.
        to_apply.retain(|name, _| !counts_steps || name != knob::SCHEDULE_FACTOR);
        QualityEntry {
            config: candidate.config.clone(),
            verdict,
            time_ratio: self
                .baseline
                .time_to_s(goal)
                .zip(time_to_loss_s)
                .map(|(before, after)| before / after),
            time_to_loss_s,
            loss: own.as_ref().map(Seeds::last_loss),
            image_size: own.as_ref().and_then(|own| own.0[0].image_size),
            learning_rate_factor: learning_rate_factor(&to_apply),
            seeds: variant.runs.len(),
            reason,
            settles_in_s: self.settles_in_s(variant).filter(|_| verdict == QualityVerdict::Unknown),
            counts_steps,
            keeps_schedule: variant.runs.first().is_none_or(|run| self.keeps_schedule(run)),
            to_apply,
        }
    }

    /// A lead or a lag at the start of a job says nothing about its end.
    fn verdict(&self, variant: &Variant) -> (QualityVerdict, Option<String>) {
        let reason = match &variant.finding {
            Finding::NotRun => "there was no time for all its runs",
            Finding::Failed(why) | Finding::NotComparable(why) => why,
            Finding::Dropped => "it fell too far behind to catch up, and was stopped",
            Finding::Compared { verdict, .. } if !self.reference.is_whole() => {
                let standing = match verdict {
                    QualityVerdict::AsGood => "so far it keeps up with the baseline",
                    QualityVerdict::Unknown => "so far it is too close to call",
                    QualityVerdict::Worse => "so far it is behind the baseline",
                };
                return (QualityVerdict::Unknown, Some(standing.to_owned()));
            }
            Finding::Compared { verdict: QualityVerdict::Unknown, .. } => "it is too close to call",
            Finding::Compared { verdict, .. } => return (*verdict, None),
        };
        (variant.finding.verdict(), Some(reason.to_owned()))
    }

    fn settles_in_s(&self, variant: &Variant) -> Option<f64> {
        let baseline_s = self.run_s(&self.record.plan.baseline);
        let more_s = match (&variant.finding, &self.noise) {
            _ if !self.reference.is_whole() => {
                let variants = self.candidates().into_iter().flat_map(|candidate| candidate.variants);
                let runs = 2.0 + variants.map(|it| relative_cost(self.standings, &it.config)).sum::<f64>();
                let job_s =
                    self.reference.curve.seconds * self.job_samples()? / self.reference.curve.samples as f64;
                return Some(TIME_TO_SPARE * runs * (job_s + baseline_s - self.reference.curve.seconds));
            }
            (Finding::Compared { gap, .. }, Some(noise)) => {
                let seeds = gap.seeds_to_settle(noise);
                seeds.saturating_sub(self.baseline.0.len()) as f64 * baseline_s
                    + seeds.saturating_sub(variant.runs.len()) as f64 * self.run_s(&variant.config)
            }
            (Finding::NotRun, _) | (_, None) => baseline_s + self.run_s(&variant.config),
            _ => return None,
        };
        Some(TIME_TO_SPARE * (spent_s(self.record) + more_s))
    }
}
