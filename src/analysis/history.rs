//! Turns a sweep's trials into the history that a strategy reads, and that the surfaces are estimated from.

use super::{Entry, Objection, Standings};
use crate::bottleneck::{Measurements, Pipeline};
use crate::journal::{Purpose, Record};
use crate::policy::pruning::PRUNED_NOISE;
use crate::protocol::trial::{Phases, Probe};
use crate::search::{History, Observation, Seen};
use crate::space::{Config, Space, knob};
use crate::trial::{Outcome, Status};

/// The results so far, with no limits. `space` is that of the standings, or the part of it that a table has.
pub fn of<'a>(record: &Record, standings: &Standings, space: &'a Space) -> History<'a> {
    let mut history = History::empty(space);
    update(&mut history, record, standings);
    history
}

/// Adds the configurations that have had their first trial since `history` was made.
pub fn update(history: &mut History, record: &Record, standings: &Standings) {
    let new = &standings.entries()[history.observations.len()..];
    history.observations.extend(new.iter().map(|entry| observe(standings, entry)));
    (history.pipeline, history.job_samples) = (pipeline(record, standings), standings.job_samples());
}

fn observe(standings: &Standings, entry: &Entry) -> Observation {
    let outcome = entry.outcome();
    let least_noise = if outcome.status == Status::Pruned { PRUNED_NOISE } else { 0.0 };
    // The search needs the baseline's rate for comparison, even when the baseline may not win.
    let objection = entry.objection.as_ref().filter(|_| entry.point != *standings.space.baseline());
    let seen = match (entry.rate(), objection) {
        (Some(rate), None) => {
            Seen::Rate { per_s: rate.per_s, noise: (rate.margin() / 2.0).clamp(least_noise, 0.5) }
        }
        (_, Some(Objection::OverLimit { .. })) => Seen::OutOfMemory,
        _ if outcome.status == Status::Oom => Seen::OutOfMemory,
        _ => Seen::Failed,
    };
    let gpu_share = standings.share_of_gpu_memory(outcome);
    Observation { point: entry.point.clone(), seen, cost_s: outcome.own_time_s(), gpu_share }
}

/// The model of the job, as the first trial that worked and its probes have measured it. A table has none.
pub fn pipeline(record: &Record, standings: &Standings) -> Option<Pipeline> {
    let works = |entry: &&Entry| observe(standings, entry).log_rate().is_some();
    let entry = standings.entries().iter().find(works).filter(|_| !record.plan.is_replay())?;
    let (config, trial) = (&entry.trial.config, entry.outcome());
    Measurements {
        config,
        trial,
        model: probed(record, Probe::Model, config),
        inline_loader: probed(record, Probe::Loader, &without_workers(config, trial)),
        phases: phases(record, config),
        loading: record.inspected_loading(),
        cores_per_rank: record.cores_per_rank(),
        gpu: record.environment.device.id.is_accelerator(),
    }
    .pipeline()
}

/// The settings of a `trial` of `config`, but with loading in the training process.
pub fn without_workers(config: &Config, trial: &Outcome) -> Config {
    let mut config = config.clone();
    config.extend((super::Workers::of(trial).count() > 0).then(|| (knob::NUM_WORKERS.to_owned(), 0.into())));
    config
}

/// The latest such probe that has a rate.
pub fn probed<'a>(record: &'a Record, probe: Probe, config: &Config) -> Option<&'a Outcome> {
    let mut outcomes = record.trials_of(Purpose::Probe(probe), config).map(|trial| &trial.outcome);
    outcomes.rfind(|outcome| outcome.rate.is_some())
}

/// The split of a step under `config`, if a probe has timed it.
pub fn phases(record: &Record, config: &Config) -> Option<Phases> {
    record.trials.iter().rev().filter(|trial| trial.config == *config).find_map(|trial| trial.outcome.phases)
}
