//! Writes each winner as a command and a patch, and proves the first of them against the original. What
//! fails the proof is narrowed, and tried again.

mod narrowing;
mod patch;

use anyhow::Result;

use self::narrowing::Candidate;
use super::session::{Progress, Session};
use crate::analysis::confirmation;
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::proof::{FaultKind, Proof, Standing};
use crate::error::unless_out_of_time;
use crate::journal::{Event, Original, Patched, Purpose, Record};
use crate::policy::proof::MOST_ATTEMPTS;
use crate::protocol::patch::Patch;
use crate::protocol::proof::SidePlan;
use crate::runner::Request;
use crate::space::Config;
use crate::trial::Outcome;

pub fn prove(session: &mut Session) -> Result<()> {
    let record = &session.record;
    let Some((finalists, _)) = record.finalists.clone().filter(|_| record.plan.workload.is_script()) else {
        return Ok(());
    };
    let may_gain = |config: &Config| {
        *config != finalists.baseline && !confirmation::standing(record, config).is_turned_down()
    };
    let same_recipe =
        Some(&finalists.same_recipe).filter(|config| may_gain(config)).unwrap_or(&finalists.baseline);
    let other = Some(&finalists.best).filter(|best| **best != finalists.same_recipe && may_gain(best));
    let validation = Validation::new(record).settings();
    let first = Candidate::new(same_recipe.clone(), validation.clone());
    let has_passed = first.has_changes(&session.space) && prove_finalist(session, first, true)?;
    let Some(other) = other else { return Ok(()) };
    // Another recipe is not recommended. It gets a launch if the first proof has shown a change to be at fault, or if
    // nothing else has passed and there is time to spare. Other pictures always get one, since their trials have run
    // neither the patch's code nor the whole of validation.
    let is_in_doubt = session.record.attempts(same_recipe).any(|(patched, _)| patched.config != *same_recipe);
    let changes_samples =
        session.space.point(other).is_some_and(|point| session.space.changes_samples(&point));
    let may_launch = is_in_doubt || changes_samples || !has_passed && session.budget().has_time_to_spare();
    prove_finalist(session, Candidate::new(other.clone(), validation), may_launch).map(drop)
}

/// Proves a candidate that `verify --quality` has judged.
pub fn prove_other_recipe(session: &mut Session, config: Config) -> Result<()> {
    let validation = Validation::new(&session.record).settings();
    prove_finalist(session, Candidate::new(config, validation), true).map(drop)
}

/// Says whether something has passed the proof.
fn prove_finalist(session: &mut Session, mut candidate: Candidate, may_launch: bool) -> Result<bool> {
    let finalist = candidate.attempt.finalist.clone();
    let standing =
        |session: &Session| Some(Proof::of(&session.record, &session.standings, &finalist)?.standing);
    let mut runs: Option<Runs> = None;
    for _ in 0..MOST_ATTEMPTS {
        // A resumed sweep goes on from its latest attempt.
        if let Some(proof) = Proof::of(&session.record, &session.standings, &finalist) {
            let latest = Candidate::from(&proof);
            candidate = match proof.standing {
                Standing::Passed(_) => return Ok(true),
                Standing::NotRun if !may_launch || runs.is_some() => return Ok(false),
                Standing::NotRun => latest,
                Standing::Failed(fault) => match latest.narrowed(session, &proof.patched.patch, &fault) {
                    Some(narrowed) if session.record.attempts(&finalist).count() < MOST_ATTEMPTS => {
                        session.show(Progress::News(&format!("The proof has failed, since {}.", fault.why)));
                        narrowed
                    }
                    _ => return Ok(false),
                },
            };
        }
        let patch = patch::write(session, &mut candidate);
        let is_long = candidate.attempt.is_long;
        runs.take_if(|runs| runs.is_long != is_long);
        let plan = || session.budget().proof_plan(&finalist, is_long);
        let runs = runs.get_or_insert_with(|| Runs { plan: plan(), is_long, original: None });
        let outcome = if may_launch && session.budget().affords(session.budget().launch_s()) {
            unless_out_of_time(runs.compare(session, &candidate, &patch))?.flatten().map(Box::new)
        } else {
            None
        };
        let steps = outcome.as_ref().and_then(|outcome| Some(outcome.side.as_ref()?.steps));
        let (Candidate { config, attempt }, elapsed_s) = (candidate.clone(), session.budget().elapsed_s);
        let patched = Patched { config, patch, outcome, elapsed_s, attempt: Some(attempt) };
        session.append(Event::Patched(Box::new(patched)))?;
        while let (Some(Standing::Failed(fault)), Some(steps)) = (standing(session), steps)
            && !matches!(
                fault.kind,
                FaultKind::Setting(_)
                    | FaultKind::Guard(_)
                    | FaultKind::Rounding(_)
                    | FaultKind::Memory { .. }
                    | FaultKind::NoGain
            )
            && may_differ_by_itself(&session.record, &finalist)
        {
            // The original may differ from itself in another launch, or fail where it has not been yet.
            if unless_out_of_time(runs.run_original(session, &finalist, Some(steps)))?.is_none() {
                break;
            }
        }
    }
    Ok(matches!(standing(session), Some(Standing::Passed(_))))
}

/// Whether the original's runs so far leave open how much two launches of it differ.
fn may_differ_by_itself(record: &Record, finalist: &Config) -> bool {
    match record.originals(finalist).map(|it| &it.outcome).collect::<Vec<_>>()[..] {
        [_] => true,
        [first, second] if first.block => {
            first.side.as_ref().zip(second.side.as_ref()).is_some_and(|(block, cold)| !cold.repeats(block))
        }
        _ => false,
    }
}

/// The runs for one finalist. All its attempts are compared with the latest run of the original.
struct Runs {
    plan: SidePlan,
    is_long: bool,
    original: Option<Outcome>,
}

impl Runs {
    /// Gives the outcome of the patched side, unless the original has failed.
    fn compare(
        &mut self,
        session: &mut Session,
        candidate: &Candidate,
        patch: &Patch,
    ) -> Result<Option<Outcome>> {
        let Candidate { config, attempt } = candidate;
        if self.original.is_none() {
            self.run_original(session, &attempt.finalist, None)?;
        }
        let Some(side) = self.original.as_ref().and_then(|original| original.side.as_ref()) else {
            return Ok(None);
        };
        // One more step than the original's last shows whether it ends there too.
        let least_steps = side.steps + 1;
        let log = format!("patched-{}.log", session.record.patched.len());
        let mut request = request(session, config, SidePlan { least_steps, ..self.plan.clone() }, &log)?;
        (request.cold, request.times_exit, request.shuffle_seed) = (true, true, 1);
        if attempt.through_run {
            request.script.proof.iter_mut().for_each(|plan| plan.validation.clone_from(&attempt.validation));
        } else {
            let written = session.record.plan.to_set(config);
            request.config.retain(|name, _| !written.contains_key(name));
            request.arguments.clear();
            request.patched = Some(patch.clone());
        }
        session.attempt(Purpose::Proof, config, request).map(Some)
    }

    /// Runs and journals the original. To get `beyond` a step, the run begins at the script's start.
    fn run_original(&mut self, session: &mut Session, finalist: &Config, beyond: Option<u64>) -> Result<()> {
        let training = session.budget().span_of_original(finalist, self.plan.training);
        let plan = SidePlan { training, least_steps: beyond.unwrap_or(0), ..self.plan.clone() };
        let log = format!("original-{}.log", session.record.originals.len());
        let baseline = session.record.plan.baseline.clone();
        let mut request = request(session, &baseline, plan.clone(), &log)?;
        // How the original exits matters only once the patch has failed.
        (request.cold, request.times_exit) = (beyond.is_some(), beyond.is_some());
        let outcome = session.attempt(Purpose::Proof, &baseline, request)?;
        if self.original.is_none() || outcome.side.is_some() {
            self.original = Some(outcome.clone());
        }
        let (finalist, elapsed_s) = (finalist.clone(), session.budget().elapsed_s);
        session.append(Event::Original(Box::new(Original { finalist, plan, outcome, elapsed_s })))
    }
}

fn request(session: &Session, config: &Config, plan: SidePlan, log: &str) -> Result<Request> {
    let mut request = session.request(Purpose::Proof, config, session.budget().left_s())?;
    request.log.set_file_name(log);
    request.timeouts = session.budget().proof_timeouts(config, plan.hurry_s);
    (request.script.proof, request.shuffle_seed) = (Some(Box::new(plan)), 0);
    Ok(request)
}
