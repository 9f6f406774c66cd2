//! Chooses the finalists, and their rounds against the baseline in alternating order.

use super::NextTrial;
use crate::analysis::confirmation;
use crate::analysis::winners::{self, Scope};
use crate::journal::{Finalists, Purpose};
use crate::policy::confirmation::BASELINE_FAILURES;
use crate::space::Point;
use crate::sweep::session::{Progress, Session};

pub fn finalists(session: &Session) -> Finalists {
    let baseline = &session.record.plan.baseline;
    let pick = |scope| {
        winners::pick(&session.standings, scope).map_or(baseline, |entry| &entry.trial.config).clone()
    };
    Finalists {
        baseline: baseline.clone(),
        same_recipe: pick(Scope::SameRecipe),
        best: pick(Scope::AnyRecipe),
    }
}

/// Takes the next trial from `rest`, which is filled with a new round when it is empty.
pub fn next(session: &Session, rest: &mut Vec<NextTrial>) -> Option<NextTrial> {
    if !session.running.is_empty() {
        return None;
    } else if !rest.is_empty() {
        return rest.pop();
    }
    let (field, left_s) = next_round(session)?;
    let round = session
        .record
        .trials
        .iter()
        .filter_map(|trial| trial.purpose.round())
        .max()
        .map_or(0, |last| last + 1);
    rest.extend(field.into_iter().map(|point| NextTrial::new(Purpose::Confirm { round }, point, 0.0)));
    // Reversing the order in every second round cancels a steady drift in the machine's speed.
    if round % 2 == 0 {
        rest.reverse();
    }
    let outlook =
        Progress::Outlook { tried: session.standings.entries().len(), total: None, left_s: Some(left_s) };
    Some(NextTrial { outlook: Some(outlook), ..rest.pop()? })
}

/// The baseline and the open finalists that the budget can take to their next look, with the time
/// until then.
fn next_round(session: &Session) -> Option<(Vec<Point>, f64)> {
    let (finalists, _) = session.record.finalists.as_ref()?;
    let (record, budget) = (&session.record, session.budget());
    let baseline_runs = confirmation::runs(record, &finalists.baseline);
    if baseline_runs.values().filter(|run| run.status.has_failed()).count() >= BASELINE_FAILURES {
        return None;
    }
    let baseline = session.standings.baseline()?;
    let mut field = vec![baseline.point.clone()];
    let (mut baseline_rounds, mut needed_s) = (0, 0.0);
    for config in [&finalists.same_recipe, &finalists.best] {
        let entry = session.standings.of_config(config)?;
        let standing = confirmation::standing(record, config);
        let rounds = standing.rounds_left;
        if field.contains(&entry.point) || rounds == 0 {
            continue;
        }
        let more_s = rounds as f64 * budget.repeat_cost_s(entry)
            + rounds.saturating_sub(baseline_rounds) as f64 * budget.repeat_cost_s(baseline);
        // The winner to recommend always gets its first look, or the search would have been for nothing.
        let gain = match standing.speedup {
            Some(speedup) => Some(speedup.high),
            None if *config == finalists.same_recipe || !confirmation::runs(record, config).is_empty() => {
                None
            }
            None => Some(entry.rate()?.per_s / baseline.rate()?.per_s),
        };
        if budget.affords_rounds(needed_s + more_s, field.len())
            && gain.is_none_or(|gain| budget.pays(more_s, entry, gain))
        {
            field.push(entry.point.clone());
            (baseline_rounds, needed_s) = (baseline_rounds.max(rounds), needed_s + more_s);
        }
    }
    (field.len() > 1).then_some((field, needed_s))
}
