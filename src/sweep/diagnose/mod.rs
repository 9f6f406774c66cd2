//! Runs the probes that a diagnosis still lacks, the most informative first.

mod validation;

use anyhow::Result;

use super::budget::Allowance;
use super::session::Session;
use crate::analysis::diagnosis::{Evidence, straggler};
use crate::analysis::{Summary, history, waste};
use crate::error::unless_out_of_time;
use crate::journal::{Event, Purpose, Record};
use crate::protocol::trial::Probe;
use crate::space::Config;

/// The whole of the `diagnose` command, which only its budget limits.
pub(super) fn alone(session: &mut Session) -> Result<()> {
    let mut prober = Prober { session, allowance: Allowance::UNLIMITED };
    unless_out_of_time(prober.set_model().and_then(|()| prober.time_loader()))?;
    unless_out_of_time(prober.time_lines())?;
    unless_out_of_time(prober.time_fixes())?;
    unless_out_of_time(validation::time_and_tune(session, 0.0)).map(drop)
}

/// Runs the probes that set the model of the job, from which the search computes its first trials.
pub(super) fn before_search(session: &mut Session) -> Result<()> {
    if session.standings.entries().len() > 1 {
        return Ok(());
    }
    let budget = session.budget();
    if budget.is_ample() {
        // This probe may also find the job's length, by which the search weighs its trials.
        let reserve_s = budget.early_validation_reserve_s();
        unless_out_of_time(validation::time_and_tune(session, reserve_s))?;
    }
    if let Some(allowance) = session.budget().for_early_lines() {
        unless_out_of_time(Prober { session, allowance }.time_lines())?;
    }
    unless_out_of_time(Prober { allowance: session.budget().for_model_probes(), session }.set_model())
        .map(drop)
}

/// The validation probe finds the period of a loop's periodic work, so it runs however short the budget is.
pub(super) fn find_period(session: &mut Session) -> Result<()> {
    let reserve_s = session.budget().early_validation_reserve_s();
    unless_out_of_time(validation::time_once(session, reserve_s)).map(drop)
}

pub(super) fn after_confirmation(session: &mut Session) -> Result<()> {
    let probes = |record: &Record| record.trials.len() + record.validation_probes().count();
    let before = probes(&session.record);
    if session.record.diagnosed {
        return Ok(());
    }
    // The job's gain depends on validation, so only the budget limits these probes.
    let reserve_s = session.budget().proof_reserve_s();
    let tuned = validation::time_and_tune(session, reserve_s);
    unless_out_of_time(tuned.and_then(|()| validation::time_under_other_recipe(session, reserve_s)))?;
    unless_out_of_time(
        Prober { allowance: session.budget().for_report_probes(), session }.complete_report(),
    )?;
    if before != probes(&session.record) {
        session.append(Event::Diagnosed { elapsed_s: session.budget().elapsed_s })?;
    }
    Ok(())
}

struct Prober<'a, 'b> {
    session: &'a mut Session<'b>,
    allowance: Allowance,
}

impl Prober<'_, '_> {
    /// Times the model alone and the parts of its step, and the loader where nothing else has.
    fn set_model(&mut self) -> Result<()> {
        let baseline = self.session.record.plan.baseline.clone();
        let Some(fed) = self.evidence().map(|evidence| evidence.fed) else { return Ok(()) };
        if self.session.record.ranks() > 1 && self.allowance != Allowance::UNLIMITED {
            self.split(&baseline)?;
        }
        if fed {
            self.probe(Probe::Model, &baseline)?;
        }
        let is_inspected = self.session.record.inspected_loading().is_some();
        // Whether workers cost more than they give shows only beside the loader without them.
        if !is_inspected || self.evidence().is_some_and(|it| it.workers > 0 && it.loader_limits()) {
            self.time_loader()?;
        }
        self.split(&baseline)
    }

    /// Times the loader alone, and also without its workers if it holds the training up.
    fn time_loader(&mut self) -> Result<()> {
        if self.evidence().is_some_and(|evidence| evidence.fed) {
            self.probe(Probe::Loader, &self.session.record.plan.baseline.clone())?;
        }
        let limited = self.evidence().filter(Evidence::loader_limits);
        limited
            .and_then(|evidence| evidence.inline_config)
            .map_or(Ok(()), |inline| self.probe(Probe::Loader, &inline))
    }

    /// What the time does not allow is left out of the report.
    fn complete_report(&mut self) -> Result<()> {
        self.set_model()?;
        if self.evidence().is_some_and(|evidence| evidence.loader_per_s.is_none()) {
            self.time_loader()?;
        }
        self.time_lines()?;
        let summary = Summary::new(&self.session.record, &self.session.standings);
        let is_wanted = summary.diagnosis.is_some() && self.session.budget().has_time_to_spare();
        for winner in [summary.best_same_recipe, summary.best].iter().filter(|_| is_wanted) {
            self.split(&winner.setting.config)?;
        }
        Ok(())
    }

    fn time_lines(&mut self) -> Result<()> {
        let plan = &self.session.record.plan;
        if !plan.workload.is_script() || self.evidence().is_none() {
            return Ok(());
        }
        self.probe(Probe::Lines, &plan.baseline.clone())
    }

    /// Times the fixes whose detector cannot tell what they would save.
    fn time_fixes(&mut self) -> Result<()> {
        let faults = self.session.record.inspected().map(waste::faults).unwrap_or_default();
        let allowed = faults.iter().filter(|fault| fault.obstacle.is_none() && fault.share.is_none());
        for (knob, value) in allowed.filter_map(|fault| fault.waste.kind.fix()).collect::<Vec<_>>() {
            let mut config = self.session.record.plan.baseline.clone();
            if config.insert(knob.to_owned(), value).is_some() {
                self.probe(Probe::Fix, &config)?;
            }
        }
        Ok(())
    }

    fn evidence(&self) -> Option<Evidence<'_>> {
        let Session { record, standings, .. } = &*self.session;
        Evidence::gather(record, standings, standings.baseline()?.rate()?.per_s)
    }

    fn split(&mut self, config: &Config) -> Result<()> {
        if history::phases(&self.session.record, config).is_none() {
            self.probe(Probe::Phases, config)?;
        }
        // A rank is called a straggler only if it lags in a second probe too. That probe may exceed the
        // time allowed.
        let suspected = matches!(straggler::by_compute_time(&self.session.record)[..], [Some(_)]);
        if suspected && *config == self.session.record.plan.baseline {
            let left_s = self.session.budget().left_s();
            self.session.measure(Purpose::Probe(Probe::Phases), config.clone(), left_s)?;
        }
        Ok(())
    }

    fn probe(&mut self, probe: Probe, config: &Config) -> Result<()> {
        let (purpose, budget) = (Purpose::Probe(probe), self.session.budget());
        let has_run = budget.record.trials_of(purpose, config).next().is_some();
        if has_run || !budget.affords_probe(self.allowance, config) {
            return Ok(());
        }
        self.session.measure(purpose, config.clone(), budget.for_probe_s(self.allowance))
    }
}
