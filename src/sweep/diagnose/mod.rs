//! Runs the probes that a diagnosis still lacks, the most informative first.

mod validation;

use anyhow::Result;

use self::validation::ValidationProber;
use super::session::{Progress, Purpose, Session};
use crate::analysis::diagnosis::{self, Evidence, straggler};
use crate::analysis::{Entry, Summary, waste};
use crate::error::unless_out_of_time;
use crate::journal::{Event, Phase, Record};
use crate::protocol::trial::Probe;
use crate::space::Config;
use crate::trial::meter::Effort;
use crate::trial::periodic;
use crate::workload::Workload;

/// A sweep spends this long on its diagnosis, or this share of its time if that is more.
const ALLOWANCE_S: f64 = 3.0;
const ALLOWANCE_SHARE: f64 = 0.05;
/// A probe that runs this far past the allowance is dropped.
const OVERRUN: f64 = 1.5;
/// From this budget on, the search cannot use up the time for the diagnosis.
const AMPLE_BUDGET_S: f64 = 30.0;
/// The share of such a budget that validation may take before the search.
const VALIDATION_SHARE: f64 = 0.3;
/// The share of any budget that the line probe may take before the search.
const LINES_SHARE: f64 = 0.2;

/// The whole of the `diagnose` command, which only its budget limits.
pub(super) fn alone(session: &mut Session) -> Result<()> {
    Prober { session, ends_s: None }.run(false)?;
    unless_out_of_time(Prober { session, ends_s: None }.time_lines())?;
    unless_out_of_time(Prober { session, ends_s: None }.time_fixes())?;
    unless_out_of_time(ValidationProber { session, reserve_s: 0.0 }.time_and_tune()).map(drop)
}

/// The search reuses what is probed here.
pub(super) fn before_search(session: &mut Session) -> Result<()> {
    let untouched = session.record.trials.last().is_some_and(|trial| trial.phase == Phase::Baseline)
        && session.standings.entries().len() == 1;
    let cost_s = session.standings.baseline().map_or(0.0, |entry| session.repeat_cost_s(entry));
    let allowed_s = session.left_s().map(|left_s| LINES_SHARE * left_s);
    if untouched && allowed_s.is_none_or(|allowed_s| cost_s <= allowed_s) {
        let ends_s = allowed_s.map(|allowed_s| session.elapsed_s() + allowed_s).map(|end_s| (end_s, end_s));
        unless_out_of_time(Prober { session, ends_s }.time_lines())?;
    }
    let left_s = session.left_s();
    if !untouched || left_s.is_some_and(|left_s| left_s < AMPLE_BUDGET_S) {
        return Ok(());
    }
    // This probe may also find the job's length, by which the search weighs compiling.
    let reserve_s = left_s.map_or(0.0, |left_s| (1.0 - VALIDATION_SHARE) * left_s);
    unless_out_of_time(ValidationProber { session, reserve_s }.time_and_tune())?;
    left_s.map_or(Ok(()), |left_s| Prober::within(session, left_s).run(false))
}

/// A slow step may be work that comes every N steps, which one trial meets and another misses. The validation
/// probe finds its period, so it then runs however short the budget is. Says whether it was started.
pub(super) fn after_slow_step(session: &mut Session) -> Result<bool> {
    let latest = session.record.trials.iter().rfind(|trial| trial.probe.is_none());
    let is_due = session.record.validation.is_empty()
        && latest.is_some_and(|trial| periodic::has_slow_step(&trial.outcome.steps));
    if is_due {
        let reserve_s = session.left_s().map_or(0.0, |left_s| (1.0 - VALIDATION_SHARE) * left_s);
        unless_out_of_time(ValidationProber { session, reserve_s }.time_once())?;
    }
    Ok(is_due)
}

pub(super) fn after_confirmation(session: &mut Session) -> Result<()> {
    let probes =
        |record: &Record| record.trials.len() + record.validation.len() + record.winners_validation.len();
    let before = probes(&session.record);
    if session.record.diagnosed {
        return Ok(());
    }
    // The job's gain depends on validation, so only the budget limits these probes.
    let mut prober = ValidationProber { reserve_s: session.proof_reserve_s(), session };
    unless_out_of_time(prober.time_and_tune().and_then(|()| prober.time_under_winners()))?;
    Prober::within(session, session.elapsed_s() - session.launch_s()).run(true)?;
    if before != probes(&session.record) {
        session.append(Event::Diagnosed { elapsed_s: session.elapsed_s() })?;
    }
    Ok(())
}

struct Prober<'a, 'b> {
    session: &'a mut Session<'b>,
    /// On the session's clock: by when probes should end, and by when they must.
    ends_s: Option<(f64, f64)>,
}

impl<'a, 'b> Prober<'a, 'b> {
    fn within(session: &'a mut Session<'b>, sweep_s: f64) -> Self {
        // Several ranks always get the one probe that shows how long they wait for each other.
        let baseline = session.standings.baseline().filter(|_| session.record.ranks() > 1);
        let least_s = baseline.map_or(0.0, |entry| session.repeat_cost_s(entry)).max(ALLOWANCE_S);
        let (now_s, allowed_s) = (session.elapsed_s(), least_s.max(ALLOWANCE_SHARE * sweep_s));
        Self { session, ends_s: Some((now_s + allowed_s, now_s + OVERRUN * allowed_s)) }
    }

    /// What the time does not allow is left out of the diagnosis.
    fn run(mut self, with_winners: bool) -> Result<()> {
        unless_out_of_time(self.probe_all(with_winners)).map(drop)
    }

    fn probe_all(&mut self, with_winners: bool) -> Result<()> {
        let baseline = self.session.record.plan.baseline.clone();
        let Some(fed) = self.evidence().map(|evidence| evidence.fed) else { return Ok(()) };
        if self.session.record.ranks() > 1 && self.ends_s.is_some() {
            self.split(&baseline)?;
        }
        if fed {
            self.probe(Probe::Model, &baseline)?;
            self.probe(Probe::Loader, &baseline)?;
        }
        let limited = self.evidence().filter(Evidence::loader_limits);
        if let Some(inline) = limited.and_then(|evidence| evidence.inline_config) {
            self.probe(Probe::Loader, &inline)?;
        }
        self.split(&baseline)?;
        if with_winners {
            self.time_lines()?;
            let summary = Summary::new(&self.session.record, &self.session.standings);
            self.split(&summary.best_same_recipe.setting.config)?;
            self.split(&summary.best.setting.config)?;
        }
        Ok(())
    }

    fn time_lines(&mut self) -> Result<()> {
        let plan = &self.session.record.plan;
        if !matches!(plan.workload, Workload::Script(_)) || self.evidence().is_none() {
            return Ok(());
        }
        self.probe(Probe::Lines, &plan.baseline.clone())
    }

    /// Those whose detector cannot tell what they would save.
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
        if diagnosis::phases(&self.session.record, config).is_none() {
            self.probe(Probe::Phases, config)?;
        }
        // A rank is called a straggler only if it lags in a second probe too. That probe may exceed the
        // time allowed.
        let suspected = matches!(straggler::by_compute_time(&self.session.record)[..], [Some(_)]);
        if suspected && *config == self.session.record.plan.baseline {
            self.run_probe(Probe::Phases, config, self.session.left_s())?;
        }
        Ok(())
    }

    fn probe(&mut self, probe: Probe, config: &Config) -> Result<()> {
        let mut trials = self.session.record.trials.iter();
        if trials.any(|trial| trial.probe == Some(probe) && trial.config == *config) || !self.affords(config)
        {
            return Ok(());
        }
        self.run_probe(probe, config, self.left_s())
    }

    fn run_probe(&mut self, probe: Probe, config: &Config, left_s: Option<f64>) -> Result<()> {
        let purpose = Purpose { probe: Some(probe), ..Phase::Probe.into() };
        let request = self.session.request(purpose, config, left_s)?;
        let changes = self.session.record.plan.changes(config);
        self.session.show(Progress::Running { phase: Phase::Probe, changes });
        let outcome = self.session.attempt(purpose, request)?;
        self.session.keep(purpose, config.clone(), outcome).map(drop)
    }

    /// A probe starts like a trial of `config`, and then needs a few steps or its least window.
    fn affords(&self, config: &Config) -> bool {
        let session = &*self.session;
        let known = session.space.point(config).and_then(|point| session.standings.get(&point));
        let cost_s = |entry: &Entry| {
            let outcome = entry.outcome();
            let timing_s = outcome
                .reading
                .as_ref()
                .map_or(0.0, |reading| reading.window_s.max(session.repeat_window_s()));
            let few_steps_s = 2.0 * outcome.step_s().unwrap_or(0.0);
            session.repeat_cost_s(entry) - timing_s + few_steps_s.max(Effort::PROBE.min_s)
        };
        let cost_s = known.or(session.standings.baseline()).map_or(0.0, cost_s);
        self.ends_s.is_none_or(|(end_s, _)| session.elapsed_s() + cost_s <= end_s)
    }

    fn left_s(&self) -> Option<f64> {
        let allowed_s = self.ends_s.map(|(_, end_s)| end_s - self.session.elapsed_s());
        let budget_s = self.session.left_s().map(|left_s| left_s - self.session.proof_reserve_s());
        allowed_s.into_iter().chain(budget_s).reduce(f64::min)
    }
}
