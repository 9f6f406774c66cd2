//! Probes a script's validation, first as it is and then with the workers that might suit it.

use anyhow::Result;

use super::Prober;
use crate::analysis::diagnosis::validation::Pass;
use crate::journal::{Event, Phase};
use crate::protocol::trial::{Probe, VALIDATION_PREFIX};
use crate::space::{Config, Value, knob};
use crate::sweep::Progress;
use crate::sweep::session::Purpose;
use crate::trial::Outcome;

/// Other workers are tried when a pass waits for data this long, and for this share of its time.
const LEAST_WAIT_S: f64 = 0.05;
const LEAST_WAIT_SHARE: f64 = 0.25;
/// Waiting on storage takes no core, so even a small machine may want this many workers.
const SLEEPING_WORKERS: usize = 16;

impl Prober<'_, '_> {
    pub(super) fn time_validation(&mut self) -> Result<()> {
        let baseline = self.session.standings.baseline().and_then(|entry| entry.outcome().ready.as_ref());
        // Only a DataLoader's epochs can be cut short.
        if self.session.record.validation.is_empty()
            && baseline.is_some_and(|ready| ready.loader_key.is_some())
        {
            self.validate(Config::new())?;
        }
        Ok(())
    }

    pub(super) fn tune_validation(&mut self) -> Result<()> {
        let record = &self.session.record;
        let Some((own, tried)) = record.validation.split_first() else { return Ok(()) };
        let left = alternatives(own, record.cores_per_rank()).into_iter().skip(tried.len());
        left.into_iter().try_for_each(|settings| self.validate(settings))
    }

    fn validate(&mut self, settings: Config) -> Result<()> {
        let baseline = self.session.record.plan.baseline.clone();
        if !self.affords(&baseline) {
            return Ok(());
        }
        let purpose = Purpose { probe: Some(Probe::Validation), ..Phase::Probe.into() };
        let mut request = self.session.request(purpose, &baseline, self.left_s())?;
        request.log.set_file_name(format!("validation-{}.log", self.session.record.validation.len()));
        request.config.extend(
            settings.iter().map(|(name, value)| (format!("{VALIDATION_PREFIX}{name}"), value.clone())),
        );
        let outcome = self.session.attempt(purpose, request)?;
        let elapsed_s = self.session.elapsed_s();
        self.session.append(Event::Validation { outcome: Box::new(outcome.clone()), elapsed_s })?;
        self.session.show(Progress::Validated { outcome: &outcome, settings });
        Ok(())
    }
}

/// The settings worth a probe, given how validation ran with the script's own.
fn alternatives(own: &Outcome, cores: usize) -> Vec<Config> {
    let settable = own.ready.as_ref().is_some_and(|ready| !ready.inert.contains_key(knob::NUM_WORKERS));
    // Each worker may repeat the whole of a stream.
    let settable = settable && own.loader().is_some_and(|loader| !loader.streams);
    let waits = |pass: &Pass| {
        pass.data_wait_share >= LEAST_WAIT_SHARE
            && pass.pass_s.is_none_or(|pass_s| pass_s * pass.data_wait_share >= LEAST_WAIT_S)
    };
    let Some(pass) = Pass::of(own).filter(|pass| settable && waits(pass)) else { return Vec::new() };
    let workers = pass.config.get(knob::NUM_WORKERS).and_then(Value::as_number).unwrap_or(0.0);
    let sleeps = match own.usage.blocked_share {
        Some(blocked) if workers == 0.0 => blocked > pass.data_wait_share / 2.0,
        _ => own.usage.busy_cores.is_some_and(|busy| busy < workers.min(cores as f64) / 2.0),
    };
    let batches = own.loader().and_then(|loader| loader.batches_per_epoch).unwrap_or(u64::MAX) as f64;
    let most = batches.min(if sleeps { cores.max(SLEEPING_WORKERS) } else { cores } as f64);
    let keeping_up = (workers.max(1.0) / (1.0 - pass.data_wait_share).max(1e-3)).ceil().min(most).max(1.0);
    let with = |count: f64| {
        let persistent = (count > 0.0).then(|| (knob::PERSISTENT_WORKERS.to_owned(), true.into()));
        persistent
            .into_iter()
            .chain([(knob::NUM_WORKERS.to_owned(), Value::Int(count as i64))])
            .collect::<Config>()
    };
    let restarting =
        own.restart_s().zip(pass.pass_s).is_some_and(|(restart_s, pass_s)| restart_s > pass_s / 2.0);
    let counts = [(workers > 0.0 && restarting).then_some(0.0), Some(keeping_up)];
    counts.into_iter().flatten().map(with).filter(|settings| *settings != pass.config).collect()
}
