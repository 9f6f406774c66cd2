//! Measures the winners against the baseline again, in fresh rounds of alternating order.

use anyhow::Result;

use crate::policy::confirmation::BASELINE_FAILURES;
use super::session::{Progress, Purpose, Session};
use crate::analysis::confirmation::Confirmation;
use crate::analysis::winners::{self, Scope};
use crate::error::unless_out_of_time;
use crate::journal::{Event, Finalists, Phase};
use crate::space::Point;
use crate::policy::confirmation::LOOKS;

/// Cost estimates are rough, and rounds that do not fit after all only end at the deadline.
const OPTIMISM: f64 = 0.7;

pub fn confirm(session: &mut Session) -> Result<()> {
    if session.standings.baseline().is_none_or(|baseline| baseline.rate().is_none()) {
        return Ok(());
    }
    if session.record.finalists.is_none() {
        let baseline = session.record.plan.baseline.clone();
        let pick = |scope| {
            winners::pick(&session.standings, scope)
                .map_or_else(|| baseline.clone(), |entry| entry.trial.config.clone())
        };
        let (same_recipe, best) = (pick(Scope::SameRecipe), pick(Scope::SameWork));
        session.append(Event::Finalists(Finalists { baseline, same_recipe, best }))?;
    }
    while let Some((mut field, left_s)) = next_round(session) {
        let round =
            session.record.trials.iter().filter_map(|trial| trial.round).max().map_or(0, |last| last + 1);
        // Reversing the order in every second round cancels a steady drift in the machine's speed.
        if round % 2 == 1 {
            field.reverse();
        }
        session.show(Progress::Outlook {
            tried: session.standings.entries().len(),
            total: None,
            left_s: Some(left_s),
        });
        for point in &field {
            let purpose = Purpose { round: Some(round), ..Phase::Confirm.into() };
            if unless_out_of_time(session.measure(purpose, point))?.is_none() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The baseline and the open finalists that the budget can take to their next look, with the time
/// until then.
fn next_round(session: &Session) -> Option<(Vec<Point>, f64)> {
    let (finalists, _) = session.record.finalists.as_ref()?;
    let confirmation = Confirmation::new(&session.record);
    if confirmation.runs(&finalists.baseline).values().filter(|run| run.status.has_failed()).count()
        >= BASELINE_FAILURES
    {
        return None;
    }
    let baseline = session.standings.baseline()?;
    let mut field = vec![baseline.point.clone()];
    let (mut baseline_rounds, mut needed_s) = (0, 0.0);
    for config in [&finalists.same_recipe, &finalists.best] {
        let entry = session.standings.get(&session.space.point(config)?)?;
        if field.contains(&entry.point) || confirmation.standing(config).settled {
            continue;
        }
        let pairs = confirmation.ratios(config).len();
        let rounds = LOOKS.iter().find(|&&look| look > pairs)? - pairs;
        let more_s = rounds as f64 * session.repeat_cost_s(entry)
            + rounds.saturating_sub(baseline_rounds) as f64 * session.repeat_cost_s(baseline);
        // A second finalist joins only if the budget surely covers both, so that the first can still be
        // proven.
        let caution = if field.len() > 1 { 1.0 } else { OPTIMISM };
        if session.left_s().is_none_or(|left_s| caution * (needed_s + more_s) <= left_s) {
            field.push(entry.point.clone());
            (baseline_rounds, needed_s) = (baseline_rounds.max(rounds), needed_s + more_s);
        }
    }
    (field.len() > 1).then_some((field, needed_s))
}
