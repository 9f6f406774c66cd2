//! What a long run shows: whether the predicted rate lasts, and whether memory does.

mod growth;
mod slowdown;
#[cfg(test)]
pub mod tests;

use serde::Serialize;

pub use self::growth::{Growth, MemoryKind};
use self::slowdown::Pace;
pub use self::slowdown::{Cause, Slowdown};
use super::{Standings, Verdict, Winner, Workers, findings};
use crate::journal::{Purpose, Record, Run, Trial};
use crate::policy::verification::{HORIZON_S, TOLERANCE, TOLERATED_DEVIATIONS};
use crate::protocol::data_check::HazardKind;
use crate::protocol::trial::Finding;
use crate::space::Config;
use crate::stats::standard_deviation;
use crate::trial::timeline::Timeline;
use crate::trial::{Outcome, Status};

/// What any long run shows by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LongRun {
    pub duration_s: f64,
    /// The epochs that ended.
    pub epochs: u64,
    /// The share of the time that went to validation and other work between epochs.
    pub paused_share: f64,
    pub slowdown: Option<Slowdown>,
    pub memory_growth: Vec<Growth>,
    /// Memory was read often enough to see a trend.
    pub memory_judged: bool,
}

impl LongRun {
    pub fn new(timeline: &Timeline) -> Self {
        let total = timeline.total();
        Self {
            duration_s: total.wall_s(),
            epochs: total.epochs,
            paused_share: total.paused_s / (total.train_s + total.paused_s).max(f64::MIN_POSITIVE),
            slowdown: slowdown::within(timeline),
            memory_growth: growth::find(timeline),
            memory_judged: growth::can_tell(timeline),
        }
    }

    /// Each code at most once.
    pub fn findings(&self, rate_unit: &str) -> Vec<Finding> {
        let finding = |code: &str, message| Finding { code: code.to_owned(), message };
        let slowdown = self.slowdown.map(|slowdown| finding("slowdown", slowdown.explain(rate_unit)));
        let growths: Vec<String> =
            self.memory_growth.iter().map(|growth| growth.explain(self.epochs)).collect();
        let growth = (!growths.is_empty()).then(|| finding("memory-growth", growths.join(" ")));
        slowdown.into_iter().chain(growth).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum VerifyVerdict {
    Holds,
    DoesNotHold,
    /// The run was slow while other programs had the cores.
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShortfallCause {
    RoughPrediction,
    Dips,
}

/// A winner's long run against the sweep's prediction.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verification {
    pub verdict: VerifyVerdict,
    pub trial: usize,
    pub config: Config,
    pub status: Status,
    pub message: Option<String>,
    /// The memory limit that the run exceeded, in words.
    pub over_limit: Option<String>,
    /// Why its workers would give the model other data than the baseline's, in words.
    pub other_data: Option<String>,
    pub predicted_per_s: f64,
    pub sustained_per_s: Option<f64>,
    /// The share by which the sustained rate may fall short.
    pub tolerance: f64,
    #[serde(flatten)]
    pub long_run: LongRun,
}

impl Verification {
    /// The latest run of a configuration that is still one of `winners`.
    pub fn latest(record: &Record, standings: &Standings, winners: &[&Winner]) -> Option<Self> {
        record.trials.iter().rev().filter(|trial| trial.purpose == Purpose::Verify).find_map(|trial| {
            let winner = winners.iter().find(|winner| winner.setting.config == trial.config)?;
            let burst = standings.of_config(&trial.config)?.outcome();
            let job_s = winner.job.filter(|_| record.plan.job.is_some()).map(|job| job.tuned_s);
            let judged =
                Self::new(trial, winner.setting.samples_per_s?, burst, tolerance(record, winner), job_s);
            let own = Workers::of(standings.baseline()?.outcome());
            // The sweep's own check has seen further epochs, even if this one has not.
            let hazards = trial.outcome.data_check.iter().flat_map(|check| &check.hazards);
            let mut hazards = hazards.filter(|hazard| hazard.kind != HazardKind::EpochsUnseen);
            if let Some(hazard) =
                hazards.find(|hazard| !own.may_become(Workers::of(&trial.outcome), hazard.kind))
            {
                let other_data = Some(findings::data::explain(hazard));
                return Some(Self { verdict: VerifyVerdict::DoesNotHold, other_data, ..judged });
            }
            // A long run can need more memory than any burst did, for example for a rare large batch.
            let over_limit =
                standings.over_limit(&trial.outcome, burst).map(|objection| objection.to_string());
            if over_limit.is_none() || judged.verdict == VerifyVerdict::DoesNotHold {
                return Some(judged);
            }
            Some(Self { verdict: VerifyVerdict::DoesNotHold, over_limit, ..judged })
        })
    }

    /// Why the run passed although its rate fell short by more than the smallest tolerance.
    pub fn shortfall_cause(&self) -> Option<ShortfallCause> {
        let shortfall = 1.0 - self.sustained_per_s? / self.predicted_per_s;
        let shortfall_cause =
            if shortfall > self.tolerance { ShortfallCause::Dips } else { ShortfallCause::RoughPrediction };
        (self.verdict == VerifyVerdict::Holds && shortfall > TOLERANCE.0).then_some(shortfall_cause)
    }

    /// `burst` is the winner's trial in the search, and `job_s` the length of the real job.
    fn new(trial: &Trial, predicted_per_s: f64, burst: &Outcome, tolerance: f64, job_s: Option<f64>) -> Self {
        let (outcome, timeline) = (&trial.outcome, trial.outcome.timeline.as_deref());
        let mut long_run = timeline.map(LongRun::new).unwrap_or_default();
        let sustained = timeline.and_then(|timeline| Pace::between(timeline, timeline.total(), 0.0));
        let below = |per_s: f64, tolerance: f64| per_s < (1.0 - tolerance) * predicted_per_s;
        // A virtual machine can lose most of its speed for some seconds, with no other program to see.
        let mostly = timeline.and_then(slowdown::usual_rate).is_some_and(|per_s| below(per_s, tolerance));
        let allowed = if mostly { tolerance } else { TOLERANCE.1 };
        if let Some(sustained) = sustained.filter(|pace| below(pace.per_s, allowed)) {
            // A job may sink within seconds, or a burst may have missed what a longer run meets.
            long_run.slowdown.get_or_insert(Slowdown::new(Pace::of_burst(predicted_per_s, burst), sustained));
        }
        let runs_out = |growth: &Growth| {
            growth.runs_out_s.is_some_and(|left_s| long_run.duration_s + left_s < job_s.unwrap_or(HORIZON_S))
        };
        let verdict = match long_run.slowdown.map(|slowdown| slowdown.cause) {
            _ if outcome.status.has_failed() || long_run.memory_growth.iter().any(runs_out) => {
                VerifyVerdict::DoesNotHold
            }
            Some(Cause::OtherPrograms) => VerifyVerdict::Inconclusive,
            Some(_) => VerifyVerdict::DoesNotHold,
            None => VerifyVerdict::Holds,
        };
        Self {
            verdict,
            trial: trial.id,
            config: trial.config.clone(),
            status: outcome.status,
            message: outcome.message.clone(),
            over_limit: None,
            other_data: None,
            predicted_per_s,
            sustained_per_s: sustained.map(|pace| pace.per_s),
            tolerance,
            long_run,
        }
    }
}

fn tolerance(record: &Record, winner: &Winner) -> f64 {
    let bursts = record.bursts().filter(|trial| trial.purpose.probe().is_none());
    let repeats = bursts.filter(|trial| trial.config == winner.setting.config);
    let rates: Vec<f64> = repeats.filter_map(|trial| Some(trial.outcome.rate?.per_s)).collect();
    let gain = winner.speedup.filter(|_| winner.verdict == Verdict::Faster).map(|speedup| speedup.ratio);
    allowed_shortfall(&rates, gain)
}

/// The share by which a long run may fall short, given the noise of `rates`. It never covers the whole
/// proven `gain`, unless that is below the smallest tolerance.
fn allowed_shortfall(rates: &[f64], gain: Option<f64>) -> f64 {
    let deviation = standard_deviation(&rates.iter().map(|per_s| per_s.ln()).collect::<Vec<_>>());
    let noise = deviation.map_or(1.0, |deviation| 1.0 - (-TOLERATED_DEVIATIONS * deviation).exp());
    noise.min(gain.map_or(1.0, |gain| 1.0 - 1.0 / gain)).clamp(TOLERANCE.0, TOLERANCE.1)
}

/// The user's real training, whose steps are counted in place of samples.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RealRun {
    pub config: Config,
    pub exit_code: u8,
    pub steps_per_s: Option<f64>,
    #[serde(flatten)]
    pub long_run: LongRun,
}

impl RealRun {
    pub const RATE_UNIT: &'static str = "steps/s";

    pub fn new(run: &Run) -> Self {
        Self {
            config: run.config.clone(),
            exit_code: run.exit_code,
            steps_per_s: run.timeline.total().per_s(),
            long_run: LongRun::new(&run.timeline),
        }
    }
}

/// Adds the findings of the long runs, and those that their worker reported and no burst did.
pub fn add_findings(
    findings: &mut Vec<Finding>,
    record: &Record,
    (verify, run): (Option<&Verification>, Option<&RealRun>),
    rate_unit: &str,
) {
    if let Some(verify) = verify {
        findings.extend(verify.long_run.findings(rate_unit));
        let trial = record.trials.iter().find(|trial| trial.id == verify.trial);
        for found in trial.into_iter().flat_map(|trial| trial.outcome.findings.iter().rev()) {
            if findings.iter().all(|known| known.code != found.code) {
                findings.push(found.clone());
            }
        }
    }
    let real = run.into_iter().flat_map(|run| run.long_run.findings(RealRun::RATE_UNIT));
    findings.extend(
        real.map(|found| Finding { message: format!("In the real run: {}", found.message), ..found }),
    );
}
