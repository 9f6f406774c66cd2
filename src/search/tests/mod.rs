//! Runs strategies against made-up jobs, as the sweep would.

mod contract;
mod jobs;
mod landscapes;
mod simulator;
mod speed;

use super::{History, Observation, Proposal, Seen, StageObservation, Strategy, StrategyName};
use crate::space::{Axis, Effect, Point, Space, Stage, Value};

/// Knobs `k0`, `k1` and so on, with these numbers of values counted from 1.
pub fn numbered_space(sizes: &[i64]) -> Space {
    let axis = |(index, &size): (usize, &i64)| {
        let levels: Vec<Value> = (1..=size).map(Value::from).collect();
        Axis::new(&format!("k{index}"), &levels, Effect::None, None)
    };
    Space::new(sizes.iter().enumerate().map(axis).collect(), Point(vec![0; sizes.len()]))
}

fn blank(space: &Space, cores: Option<usize>) -> History<'_> {
    History { cores, ..History::empty(space) }
}

/// An exact result that took a second.
fn observed(point: &Point, seen: Seen) -> Observation {
    Observation { point: point.clone(), seen, cost_s: 1.0, wait_share: None, busy_cores: None }
}

fn exactly(per_s: f64) -> Seen {
    Seen::Rate { per_s, noise: 0.0 }
}

fn proposals(name: StrategyName, seed: u64) -> impl FnMut(&History) -> Option<Proposal> {
    let mut strategy = Strategy::new(name, seed);
    move |history| strategy.propose(history)
}

/// Measures the baseline, then what `propose` gives until it or a limit ends the search. Panics
/// at a proposal that is not allowed.
fn sweep<'a>(
    mut propose: impl FnMut(&History) -> Option<Proposal>,
    mut history: History<'a>,
    mut measure: impl FnMut(&Point, Option<Stage>) -> Observation,
) -> History<'a> {
    while history.trials_left != Some(0) && history.seconds_left.is_none_or(|left| left > 0.0) {
        let proposal = if history.observations.is_empty() {
            Proposal::trial(history.space.baseline().clone())
        } else {
            let Some(proposal) = propose(&history) else { break };
            assert_allowed(&history, &proposal);
            proposal
        };
        let result = measure(&proposal.point, proposal.probe);
        history.seconds_left = history.seconds_left.map(|left| left - result.cost_s);
        if let Some(stage) = proposal.probe {
            history.probes.push(StageObservation { stage, result });
        } else {
            history.trials_left = history.trials_left.map(|left| left - 1);
            history.observations.push(result);
        }
    }
    history
}

fn assert_allowed(history: &History, Proposal { point, probe }: &Proposal) {
    if let Some(stage) = probe {
        assert!(history.cores.is_some(), "a table cannot be probed");
        assert!(history.probes.iter().all(|done| (done.stage, &done.result.point) != (*stage, point)));
        return;
    }
    assert!(history.space.contains(point), "{point:?} is outside the space");
    assert!(history.observations.iter().all(|seen| seen.point != *point), "{point:?} is a repeat");
    assert!(history.barred.iter().all(|&(axis, level)| point.0[axis] != level), "{point:?} is barred");
}
