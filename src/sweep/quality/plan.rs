//! Decides how much of the job the runs of `verify --quality` cover, and on which data they are validated.

use anyhow::Result;

use crate::analysis::Standings;
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::quality::{self, Quality, relative_cost};
use crate::error::bad_input;
use crate::figures;
use crate::journal::{QualityPlan, Record};
use crate::policy::quality::{HELD_OUT_ROUNDS, HELD_OUT_SHARE, MOST_HELD_OUT, TIME_FOR_UNKNOWN_JOB_S};
use crate::protocol::quality::HeldOut;
use crate::space::{Config, Value, knob};
use crate::sweep::session::Session;

/// The share of the time that is planned for training. The rest is for starting each run.
const TRAINING_SHARE: f64 = 0.9;
const SHORTEST_RUN_S: f64 = 0.5;
/// Earlier runs are kept unless new ones would be this many times as long.
const WORTH_STARTING_OVER: f64 = 1.2;
/// Held-out batches take at most this share of an epoch.
const MOST_OF_AN_EPOCH: f64 = 0.25;

/// The time for the whole command. With `None` every run goes to the job's end.
pub fn time_s(record: &Record, given_s: Option<f64>) -> Option<f64> {
    given_s.or(job_s(record, &Standings::new(record)).is_none().then_some(TIME_FOR_UNKNOWN_JOB_S))
}

/// The baseline's training with its validation, by the sweep's trials.
pub fn job_s(record: &Record, standings: &Standings) -> Option<f64> {
    Some(standings.job_samples()? * sample_s(record, standings)?)
}

fn sample_s(record: &Record, standings: &Standings) -> Option<f64> {
    let round_s = Validation::new(record).round_s().unwrap_or(0.0);
    Some(1.0 / standings.baseline()?.rate()?.per_s + standings.job?.pause_per_sample_s(round_s))
}

pub fn new(session: &Session, candidates: Vec<Config>, time_s: Option<f64>) -> Result<QualityPlan> {
    let Session { record, standings, .. } = session;
    let baseline_s = time_s.map(|time_s| baseline_s(session, &candidates, time_s)).transpose()?;
    if let Some(earlier) = record.quality.as_ref().filter(|earlier| may_go_on(session, earlier, baseline_s)) {
        return Ok(QualityPlan { candidates, ..earlier.clone() });
    }
    let first_trial = record.trials.len();
    let plan = QualityPlan { candidates, baseline_s, held_out: None, has_switched: false, first_trial };
    // A wrong guess shows sooner in a run with held-out samples: at the script's first validation, and not at its end.
    let rounds = || Some(standings.job?.rounds_per_sample? * covered_samples(session, &plan)?);
    let validates = Validation::new(record).round_s().is_some() && rounds().is_none_or(|rounds| rounds > 0.5);
    Ok(QualityPlan { held_out: held_out(session, &plan).filter(|_| !validates), ..plan })
}

/// The baseline's time in each run, with which its two seeds and each candidate's first run fit into `time_s`.
fn baseline_s(session: &Session, candidates: &[Config], time_s: f64) -> Result<f64> {
    let slots = session.executor.pool.slot_count() as f64;
    let costs: Vec<f64> = candidates.iter().map(|it| relative_cost(&session.standings, it)).collect();
    let runs = 2.0 / slots.min(2.0) + costs.iter().copied().fold(costs.iter().sum::<f64>() / slots, f64::max);
    // The sweep's figure is the same each time that the command is repeated.
    let starting_s = session.budget().launch_s();
    let least_s = starting_s + SHORTEST_RUN_S * runs / TRAINING_SHARE;
    if time_s < least_s {
        return Err(bad_input!(
            "--for is too short for these runs; give {} or more",
            figures::option_time(least_s)
        ));
    }
    Ok(TRAINING_SHARE * (time_s - starting_s) / runs)
}

fn may_go_on(session: &Session, earlier: &QualityPlan, baseline_s: Option<f64>) -> bool {
    let (record, seconds) = (&session.record, |limit_s: Option<f64>| limit_s.unwrap_or(f64::INFINITY));
    match Quality::of(record, &session.standings) {
        Some(quality) => {
            quality.reference.is_whole()
                || seconds(baseline_s) <= WORTH_STARTING_OVER * seconds(earlier.baseline_s)
        }
        None => baseline_s == earlier.baseline_s && quality::trials(record, &record.plan.baseline).is_empty(),
    }
}

fn covered_samples(Session { record, standings, .. }: &Session, plan: &QualityPlan) -> Option<f64> {
    let in_time = plan.baseline_s.zip(sample_s(record, standings)).map(|(seconds, each_s)| seconds / each_s);
    in_time.into_iter().chain(standings.job_samples()).reduce(f64::min)
}

/// `None` unless the script's loader picks its samples by index. The samples fill whole batches of the largest size,
/// since a script may not cope with a short one.
pub fn held_out(session: &Session, plan: &QualityPlan) -> Option<HeldOut> {
    let baseline = session.standings.baseline()?.outcome();
    let epoch = baseline.loader().filter(|loader| !loader.streams)?.samples_per_epoch? as f64;
    let of_rank = epoch / session.record.ranks() as f64;
    let own = baseline.ready.iter().map(|ready| &ready.effective);
    let sizes = plan
        .candidates
        .iter()
        .chain(own)
        .filter_map(|it| it.get(knob::BATCH_SIZE).and_then(Value::as_number));
    let batch =
        Some(sizes.fold(1.0, f64::max)).filter(|&size| size <= MOST_OF_AN_EPOCH * of_rank).unwrap_or(1.0);
    let epochs = covered_samples(session, plan).map_or(1.0, |samples| samples / epoch);
    let rounds = (HELD_OUT_ROUNDS / epochs).min(MOST_OF_AN_EPOCH * of_rank / batch).floor().max(1.0);
    let batches = ((HELD_OUT_SHARE * of_rank / rounds).min(MOST_HELD_OUT) / batch).round().max(1.0);
    Some(HeldOut { samples: (batches * batch) as u64, rounds: rounds as u64 })
}
