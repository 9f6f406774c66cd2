//! Decides which of a winner's changes have earned their place, against the trials that lack some of them.

use super::{Entry, Standings};
use crate::policy::ranking::{DEVIATIONS, LEAST_GAIN};
use crate::space::{Axis, Effect, Point, knob};

/// What some changes add to a configuration that lacks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddedGain {
    TooSmall,
    /// The gain is large enough, but noise could explain it. More runs may tell.
    Unclear,
    Measured,
}

/// The entries that may win, and that are `entry` with some changes taken back or with fewer added workers.
pub fn than<'a>(standings: &'a Standings, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
    let (space, own) = (&standings.space, &entry.point);
    let workers = space.axis_index(knob::NUM_WORKERS);
    let is_simpler = move |other: &Point| {
        let within = |axis: usize| {
            let (level, baseline) = (other.0[axis], space.baseline().0[axis]);
            level == own.0[axis]
                || level == baseline
                || Some(axis) == workers && (baseline..own.0[axis]).contains(&level)
        };
        other != own && (0..own.0.len()).all(within)
    };
    standings
        .entries()
        .iter()
        .filter(move |other| is_simpler(&other.point) && standings.score(other).is_some())
}

/// Changes that alter results or add code must shorten the whole job, and others its steps.
pub fn gain(standings: &Standings, entry: &Entry, simpler: &Entry) -> AddedGain {
    let space = &standings.space;
    let scores = standings.score(entry).zip(standings.score(simpler));
    // A recorded rate has no interval, and is taken as exact.
    let Some((own, other)) = scores.filter(|(own, _)| own.interval.is_some()) else {
        return AddedGain::Measured;
    };
    let ratio = own.per_s / other.per_s;
    let job = standings.job.filter(|_| space.differences(&entry.point, &simpler.point).any(is_costly));
    let of_job = job.and_then(|job| job.gain_with_startup(other.per_s, own.per_s));
    // The confirmation judges the gain over the baseline, and the user weighs a change of recipe.
    let needs_repeats = standings.repeats_close_calls
        && simpler.point != *space.baseline()
        && space.keeps_recipe(&entry.point);
    if of_job.unwrap_or(ratio) <= 1.0 + LEAST_GAIN {
        AddedGain::TooSmall
    } else if needs_repeats && ratio.ln() < DEVIATIONS * entry.noise().hypot(simpler.noise()) {
        AddedGain::Unclear
    } else {
        AddedGain::Measured
    }
}

/// Whether a change of this knob alters results or adds code.
pub fn is_costly(axis: &Axis) -> bool {
    let adds_code = knob::FIXES.contains(&axis.name.as_str()) && axis.name != knob::DETECT_ANOMALY;
    adds_code || (axis.effect > Effect::None && axis.effect < Effect::Samples)
}
