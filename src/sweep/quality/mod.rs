//! `verify --quality`: more trials of a finished sweep, which train for real. Also proves the patch of its choice.

mod next;
mod plan;

use std::path::Path;

use anyhow::{Result, bail};

use super::session::{Progress, Session};
use super::{Executor, proof, run_trials};
use crate::analysis::quality::{self, Quality};
use crate::error::bad_input;
use crate::figures;
use crate::journal::{Event, Journal, QualityPlan, Record, folder};
use crate::space::Config;
use crate::trial::curve::RunEnd;

/// A run that every verdict needs may end this much later than the user's time allows.
const OVERRUN: f64 = 1.2;

/// A finished sweep, and where its further trials run and are written.
pub struct Finished<'a> {
    pub record: Record,
    pub executor: Executor,
    pub out: &'a Path,
    pub journal: &'a mut Journal,
    pub observer: &'a mut dyn FnMut(Progress),
}

impl<'a> Finished<'a> {
    fn reopen(self, needs_same_device: bool) -> Result<Session<'a>> {
        let Self { record, executor, out, journal, observer } = self;
        Session::reopen(record, executor, (out, journal), observer, needs_same_device)
    }

    /// Trains the baseline and the `candidates`, within `time_s` if the user has set that. The runs of an earlier
    /// command count, unless they have covered less of the job than this one can.
    pub fn check_quality(self, candidates: Vec<Config>, time_s: Option<f64>) -> Result<()> {
        let time_s = plan::time_s(&self.record, time_s);
        let (out, mut session) = (self.out, self.reopen(false)?);
        let planned = plan::new(&session, candidates, time_s)?;
        if session.record.quality.as_ref() != Some(&planned) {
            announce(&mut session, planned)?;
        }
        let earlier_s = quality::spent_s(&session.record) / session.executor.pool.slot_count() as f64;
        session.limit_time(earlier_s, time_s.map(|time_s| OVERRUN * time_s));
        loop {
            run_trials(&mut session, |session| next::choose(session, time_s).into())?;
            if Quality::of(&session.record, &session.standings).is_some() {
                return Ok(());
            }
            let record = &session.record;
            let first = quality::trials(record, &record.plan.baseline).into_iter().next();
            match (first, record.quality.clone()) {
                (Some(trial), _) if trial.outcome.status.has_failed() => bail!(
                    "the baseline's run failed: {}. Its output is in {}",
                    trial.outcome.message.as_deref().unwrap_or_default(),
                    folder::trial_log(out, trial.id).display()
                ),
                (Some(trial), Some(earlier)) if !earlier.has_switched => {
                    let held_out = match quality::runs::run_end(trial) {
                        Some(RunEnd::OwnLoss) => None,
                        Some(RunEnd::Limit) if earlier.held_out.is_some() => return Err(too_short()),
                        Some(RunEnd::Limit) => {
                            Some(plan::held_out(&session, &earlier).ok_or_else(too_short)?)
                        }
                        _ => Some(plan::held_out(&session, &earlier).ok_or_else(no_loss)?),
                    };
                    let first_trial = record.trials.len();
                    let plan = QualityPlan { held_out, has_switched: true, first_trial, ..earlier };
                    session.append(Event::Quality(Box::new(plan)))?;
                }
                _ if time_s.is_some() => return Err(too_short()),
                _ => return Err(no_loss()),
            }
        }
    }

    /// Writes `config` as a patch, and runs that against the original.
    pub fn prove(self, config: Config) -> Result<()> {
        proof::prove_other_recipe(&mut self.reopen(true)?, config)
    }
}

fn too_short() -> anyhow::Error {
    bad_input!("the time was up before the first validation; give a longer --for")
}

fn no_loss() -> anyhow::Error {
    bad_input!(
        "no validation loss was found near the job's end, and no training data can be held out: that needs a DataLoader which picks \
         samples by index. Have the script compute its loss on validation data now and then, and tune it again"
    )
}

fn announce(session: &mut Session, plan: QualityPlan) -> Result<()> {
    let count = plan.candidates.len();
    let extent = match (plan.baseline_s, plan::job_s(&session.record, &session.standings)) {
        (Some(seconds), job_s) if job_s.is_none_or(|job_s| job_s > seconds) => {
            format!("as far as the baseline gets in {}", figures::duration(seconds))
        }
        (_, job_s) => {
            format!("to the end, which takes the baseline about {}", figures::duration(job_s.unwrap_or(0.0)))
        }
    };
    let plural = if count == 1 { "" } else { "s" };
    session.show(Progress::News(&format!(
        "Training the baseline twice and {count} candidate{plural}, {extent}."
    )));
    session.append(Event::Quality(Box::new(plan)))
}
