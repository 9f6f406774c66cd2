//! Turns a sweep's trials into the history that a strategy reads.

use crate::analysis::{Entry, Objection};
use crate::journal::{Purpose, Trial};
use crate::policy::pruning::PRUNED_NOISE;
use crate::search::{History, Observation, Proposal, Seen, StageObservation};
use crate::space::{Point, Space};
use crate::stats::Rate;
use crate::sweep::session::Session;
use crate::trial::{Outcome, Status};

pub fn empty<'a>(space: &'a Space, session: &Session) -> History<'a> {
    let record = &session.record;
    History {
        cores: (!record.plan.is_replay()).then(|| record.cores_per_rank()),
        gpu: record.environment.device.id.is_accelerator(),
        launch_axes: session.launch_axes(),
        launch_s: session.budget().launch_s(),
        ..History::empty(space)
    }
}

/// Adds what has finished since the first `trials_read` trials of the journal, and notes what is running.
pub fn update(history: &mut History, session: &Session, trials_read: usize) {
    let (space, known) = (history.space, history.observations.len());
    history
        .observations
        .extend(session.standings.entries()[known..].iter().map(|entry| observe(session, entry)));
    history
        .probes
        .extend(session.record.trials[trials_read..].iter().filter_map(|trial| probe(space, trial)));
    let running = session.running.iter().filter(|trial| trial.purpose != Purpose::Baseline);
    let pending = running.filter_map(|trial| {
        let probe = trial.purpose.probe().and_then(|probe| probe.stage());
        Some(Proposal { point: space.point(&trial.config)?, probe })
    });
    (history.pending, history.spare) = (pending.collect(), false);
}

fn observation(point: Point, outcome: &Outcome, rate: Option<Rate>) -> Observation {
    let least_noise = if outcome.status == Status::Pruned { PRUNED_NOISE } else { 0.0 };
    let seen = match rate {
        Some(rate) => Seen::Rate { per_s: rate.per_s, noise: (rate.margin() / 2.0).clamp(least_noise, 0.5) },
        None if outcome.status == Status::Oom => Seen::OutOfMemory,
        None => Seen::Failed,
    };
    Observation {
        point,
        seen,
        cost_s: outcome.own_time_s(),
        wait_share: outcome.wait_share(),
        busy_cores: outcome.usage.busy_cores.map(|cores| cores / outcome.rank_count() as f64),
    }
}

fn observe(session: &Session, entry: &Entry) -> Observation {
    let mut seen = observation(entry.point.clone(), entry.outcome(), session.standings.job_rate(entry));
    // The job's rate includes filling memory in the first epoch. Meanwhile the loop waits as the baseline's
    // does, which workers can shorten, although a trial with the memory filled does not wait at all.
    if let (Some(share), Some(baseline)) =
        (session.standings.filling_share(entry), session.standings.baseline())
    {
        let filling = observation(baseline.point.clone(), baseline.outcome(), None);
        let mixed =
            |own: Option<f64>, other: Option<f64>| own.map(|own| own + share * (other.unwrap_or(own) - own));
        seen.wait_share = mixed(seen.wait_share, filling.wait_share);
        seen.busy_cores = mixed(seen.busy_cores, filling.busy_cores);
    }
    match entry.objection {
        // The search needs the baseline's rate for comparison, even when the baseline may not win.
        _ if entry.point == *session.space.baseline() => {
            seen.cost_s = session.budget().repeat_cost_s(entry).min(seen.cost_s)
        }
        Some(Objection::OverLimit { .. }) => seen.seen = Seen::OutOfMemory,
        Some(_) => seen.seen = Seen::Failed,
        None => {}
    }
    seen
}

fn probe(space: &Space, trial: &Trial) -> Option<StageObservation> {
    let point = space.point(&trial.config).filter(|point| space.config(point) == trial.config)?;
    Some(StageObservation {
        stage: trial.purpose.probe()?.stage()?,
        result: observation(point, &trial.outcome, trial.outcome.rate),
    })
}
