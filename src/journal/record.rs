//! The state of a sweep, built by applying its journal's events in order.

use std::sync::Arc;

use super::{
    Attempt, Ending, Environment, Event, Finalists, Original, Patched, Plan, Purpose, QualityPlan, Run, Trial,
};
use crate::protocol::data_check::DataCheck;
use crate::protocol::inspection::Loading;
use crate::protocol::profile::Profile;
use crate::protocol::trial::{Probe, Schedule};
use crate::space::Config;
use crate::trial::Outcome;
use crate::trial::periodic::{self, PeriodicWork};
use crate::workload::sources::{Checksum, Checksums};

/// Where no probe has looked for periodic work, it is read from this many of the first trials.
const TRIALS_FOR_PERIODIC_WORK: usize = 12;

/// A sweep so far.
#[derive(Clone, Debug)]
pub struct Record {
    pub environment: Environment,
    pub plan: Plan,
    pub trials: Vec<Arc<Trial>>,
    /// Why the search of the current plan stopped, and how many points its space has.
    pub ended: Option<(Ending, f64)>,
    /// The finalists, with the index of the first trial after their choice. Another search trial clears them.
    pub finalists: Option<(Finalists, usize)>,
    /// The probes of the baseline's validation, that with the script's own settings first.
    pub validation: Vec<Outcome>,
    /// The validation probes under a winner, each with the winner's changes to the baseline.
    pub winners_validation: Vec<(Config, Outcome)>,
    pub diagnosed: bool,
    pub diagnosis_only: bool,
    pub elapsed_s: f64,
    /// The part of that time which a diagnosis took, before a sweep took it up. No limit counts it.
    pub diagnosis_s: f64,
    /// The latest real training.
    pub run: Option<Box<Run>>,
    pub originals: Vec<Original>,
    pub patched: Vec<Patched>,
    pub quality: Option<QualityPlan>,
}

impl Record {
    pub fn new(environment: Environment, plan: Plan) -> Self {
        Self {
            environment,
            plan,
            trials: Vec::new(),
            ended: None,
            finalists: None,
            validation: Vec::new(),
            winners_validation: Vec::new(),
            diagnosed: false,
            diagnosis_only: false,
            elapsed_s: 0.0,
            diagnosis_s: 0.0,
            run: None,
            originals: Vec::new(),
            patched: Vec::new(),
            quality: None,
        }
    }

    /// The processes that train together.
    pub fn ranks(&self) -> u64 {
        self.trials.first().map_or(1, |trial| trial.outcome.rank_count())
    }

    /// Whether the latest trials ran as blocks, in a process that was already training.
    pub fn runs_blocks(&self) -> bool {
        self.bursts().rev().take(2).any(|trial| trial.outcome.block)
    }

    /// How often the user's command was started. `None` if no trial has counted that.
    pub fn launches(&self) -> Option<u32> {
        Some(self.outcomes().map(|outcome| outcome.launches).sum()).filter(|&count| count > 0)
    }

    /// The trials of the sweep itself, which leaves out the long runs of `verify`.
    pub fn bursts(&self) -> impl DoubleEndedIterator<Item = &Trial> {
        self.trials.iter().map(|trial| &**trial).filter(|trial| !trial.purpose.is_long())
    }

    /// The runs of the latest plan of `verify --quality`.
    pub fn quality_trials(&self) -> Vec<&Trial> {
        let first = self.quality.as_ref().map_or(self.trials.len(), |plan| plan.first_trial);
        self.trials
            .iter()
            .skip(first)
            .map(|trial| &**trial)
            .filter(|it| it.purpose.seed().is_some())
            .collect()
    }

    pub fn trials_of(&self, purpose: Purpose, config: &Config) -> impl DoubleEndedIterator<Item = &Trial> {
        let trials = self.trials.iter().map(|trial| &**trial);
        trials.filter(move |trial| trial.purpose == purpose && trial.config == *config)
    }

    /// The trials of the baseline's settings.
    pub fn baseline_trials(&self) -> impl DoubleEndedIterator<Item = &Trial> {
        self.trials.iter().map(|trial| &**trial).filter(|trial| trial.config == self.plan.baseline)
    }

    /// The validation probes of the baseline and of the winners.
    pub fn validation_probes(&self) -> impl Iterator<Item = &Outcome> {
        self.validation.iter().chain(self.winners_validation.iter().map(|(_, outcome)| outcome))
    }

    /// The outcomes of the sweep itself, with its probes and its proof.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        let outcomes = self.bursts().map(|trial| &trial.outcome).chain(self.validation_probes());
        let patched = self.patched.iter().filter_map(|patched| patched.outcome.as_deref());
        outcomes.chain(patched).chain(self.originals.iter().map(|it| &it.outcome))
    }

    /// The attempts at the proof, in order. A patch of an earlier release has had none.
    pub fn all_attempts(&self) -> impl DoubleEndedIterator<Item = (&Patched, &Attempt)> {
        self.patched.iter().filter_map(|patched| Some((patched, patched.attempt.as_ref()?)))
    }

    /// The attempts to prove `finalist`, in order.
    pub fn attempts(&self, finalist: &Config) -> impl DoubleEndedIterator<Item = (&Patched, &Attempt)> {
        self.all_attempts().filter(move |(_, attempt)| attempt.finalist == *finalist)
    }

    /// The runs of the original in the proof of `finalist`, in order.
    pub fn originals(&self, finalist: &Config) -> impl DoubleEndedIterator<Item = &Original> {
        self.originals.iter().filter(move |original| original.finalist == *finalist)
    }

    /// The cores that a trial had for each of its loaders.
    pub fn cores_per_rank(&self) -> usize {
        (self.environment.machine.cores as u64 / self.ranks()).max(1) as usize
    }

    /// The data check of the sweep itself, if it had one.
    pub fn data_check(&self) -> Option<&DataCheck> {
        self.bursts().find_map(|trial| trial.outcome.data_check.as_deref())
    }

    /// The script's first trial, in which the detectors ran.
    pub fn inspected(&self) -> Option<&Outcome> {
        self.trials.iter().map(|trial| &trial.outcome).find(|outcome| outcome.inspection.is_some())
    }

    /// What the inspection found when it loaded a few samples.
    pub fn inspected_loading(&self) -> Option<&Loading> {
        self.inspected()?.inspection.as_ref()?.loading.as_ref()
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.baseline_trials().filter_map(|trial| trial.outcome.profile.as_deref()).next_back()
    }

    /// What the first validation probe saw of the script.
    pub fn schedule(&self) -> Option<&Schedule> {
        self.validation.first()?.schedule.as_ref()
    }

    /// The steps of the whole job, if that probe got to the script's end.
    pub fn counted_steps(&self) -> Option<f64> {
        self.schedule().filter(|seen| seen.complete && seen.steps > 0).map(|seen| seen.steps as f64)
    }

    /// The steps that the first trial has read from the script's loops, unless the probe has got further than that.
    pub fn read_steps(&self) -> Option<f64> {
        let read = self.inspected()?.inspection.as_ref()?.job_steps?;
        self.schedule().is_none_or(|seen| seen.steps <= read).then_some(read as f64)
    }

    pub fn job_steps(&self) -> Option<f64> {
        self.counted_steps().or(self.read_steps())
    }

    /// The work that a script does every N steps. The validation probe sees the most steps. Without it, the
    /// trials show what they have reached, unless their large batches would pass for such work.
    pub fn periodic_work(&self) -> Vec<PeriodicWork> {
        if let Some(found) = self.validation.first().and_then(|probe| probe.periodic.clone()) {
            return found;
        }
        let is_script = self.plan.workload.is_script();
        let whole = self.trials.iter().filter(|trial| is_script && trial.purpose.probe().is_none());
        let outcomes = whole.take(TRIALS_FOR_PERIODIC_WORK).map(|trial| &trial.outcome);
        let of_one_size =
            outcomes.filter(|outcome| outcome.loader().is_none_or(|loader| loader.sample_size.is_none()));
        periodic::find_in_common(&of_one_size.map(|outcome| &outcome.steps[..]).collect::<Vec<_>>())
    }

    /// Corrects the trials that ran before the validation probe found that work, so that all rates compare.
    fn count_in_periodic_work(&mut self) {
        let found = self.validation.first().and_then(|probe| probe.periodic.as_ref());
        let Some(work) = found.filter(|work| !work.is_empty()) else { return };
        // The loader probe does not run the script's loop.
        for trial in self.trials.iter_mut().filter(|trial| trial.purpose != Purpose::Probe(Probe::Loader)) {
            Arc::make_mut(trial).outcome.count_in(work);
        }
    }

    pub fn validation_under(&self, changes: &Config) -> Option<&Outcome> {
        self.winners_validation.iter().find(|(own, _)| own == changes).map(|(_, outcome)| outcome)
    }

    /// The files that the trials depend on, each as it was when it was last read.
    pub fn sources(&self) -> Checksums {
        self.source_versions().into_iter().collect()
    }

    /// The trials' files, with one entry for each version of a file that was edited during the sweep.
    pub fn source_versions(&self) -> Vec<(String, Checksum)> {
        let outcomes = self.trials.iter().map(|trial| &trial.outcome).chain(self.validation_probes());
        let outcomes = outcomes.chain(self.patched.iter().filter_map(|patched| patched.outcome.as_deref()));
        let all = self.environment.sources.iter().chain(outcomes.flat_map(|outcome| &outcome.sources));
        all.map(|(path, sum)| (path.clone(), *sum)).collect()
    }

    /// Leaves only the versions of sources that are not recorded yet in an event's outcome.
    pub fn drop_known_sources(&self, event: &mut Event) {
        let Some(Outcome { sources, .. }) = event.outcome_mut() else { return };
        if !sources.is_empty() {
            for (name, sum) in self.source_versions() {
                if sources.get(&name) == Some(&sum) {
                    sources.remove(&name);
                }
            }
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Environment(environment) => self.environment = *environment,
            Event::Spec(plan) => {
                plan.workload.path().inspect(|path| self.move_to(path));
                if std::mem::take(&mut self.diagnosis_only) {
                    self.diagnosis_s = self.elapsed_s;
                }
                self.plan.results_folder.clone_from(&plan.results_folder);
                // A sweep that has only moved stays as far along as it was.
                if self.plan == *plan {
                    return;
                }
                let rules = |plan: &Plan| (plan.axes.clone(), plan.baseline.clone(), plan.limits, plan.job);
                self.finalists.take_if(|_| rules(&plan) != rules(&self.plan));
                if plan.baseline != self.plan.baseline {
                    self.validation.clear();
                    self.winners_validation.clear();
                    self.diagnosed = false;
                    self.quality = None;
                }
                (self.plan, self.ended) = (*plan, None);
            }
            Event::Trial(trial) => {
                self.finalists.take_if(|_| trial.purpose == Purpose::Search);
                self.diagnosed &= !matches!(trial.purpose, Purpose::Search | Purpose::Confirm { .. });
                self.elapsed_s = trial.elapsed_s;
                self.trials.push(trial.into());
            }
            Event::SearchEnded { ending, space_size, elapsed_s } => {
                (self.ended, self.elapsed_s) = (Some((ending, space_size)), elapsed_s);
            }
            Event::Validation { outcome, elapsed_s, changes } => {
                if changes.is_empty() {
                    self.validation.push(*outcome);
                    self.count_in_periodic_work();
                } else {
                    self.winners_validation.push((changes, *outcome));
                }
                self.elapsed_s = elapsed_s;
            }
            Event::Diagnosed { elapsed_s } => (self.diagnosed, self.elapsed_s) = (true, elapsed_s),
            Event::Stopped { elapsed_s } => self.elapsed_s = elapsed_s,
            Event::DiagnosisOnly => self.diagnosis_only = true,
            Event::Run(run) => self.run = Some(run),
            Event::Original(original) => {
                self.elapsed_s = original.elapsed_s;
                self.originals.push(*original);
            }
            Event::Patched(patched) => {
                self.elapsed_s = patched.elapsed_s;
                self.patched.push(*patched);
            }
            Event::Quality(plan) => self.quality = Some(*plan),
            Event::Finalists(finalists) => self.finalists = Some((finalists, self.trials.len())),
        }
    }
}
