//! Picks the configuration to recommend: the least invasive of those that tie for first, without the
//! changes that have shown no gain.

use std::cmp::Reverse;

use super::simpler::{self, AddedGain};
use super::{Entry, Standings};
use crate::policy::ranking::{LEAST_GAIN, WIDEST_TIE};
use crate::space::{Effect, Point, Space, Value, knob};
use crate::stats::Rate;

/// Which knobs a winner may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    SameRecipe,
    /// Also the batch size, accumulation, the order of the transforms, and an image size that a patch can set.
    AnyRecipe,
}

impl Scope {
    pub fn admits(self, space: &Space, point: &Point) -> bool {
        match self {
            Self::SameRecipe => space.keeps_recipe(point),
            Self::AnyRecipe => space.may_be_best(point),
        }
    }
}

pub fn pick(standings: &Standings, scope: Scope) -> Option<&Entry> {
    narrowing(standings, scope).pop()
}

/// The current winners other than the baseline, the one that keeps the recipe first.
pub fn candidates(standings: &Standings) -> Vec<&Entry> {
    let picks = [Scope::SameRecipe, Scope::AnyRecipe].into_iter().filter_map(|scope| pick(standings, scope));
    let mut picks: Vec<&Entry> = picks.filter(|entry| entry.point != *standings.space.baseline()).collect();
    picks.dedup_by_key(|entry| entry.trial.id);
    picks
}

/// The least invasive of the fastest, and then each simpler entry over which neither that one nor the one before it
/// has a measured gain. Several small losses could otherwise add up to a large one. The last is the winner.
pub fn narrowing(standings: &Standings, scope: Scope) -> Vec<&Entry> {
    let (space, first) = (&standings.space, fastest(standings, scope));
    let next = |&entry: &_| {
        let as_good = simpler::than(standings, entry).filter(|other| {
            first
                .into_iter()
                .chain([entry])
                .all(|it| simpler::gain(standings, it, other) != AddedGain::Measured)
        });
        as_good.min_by_key(|other| invasiveness(space, other))
    };
    std::iter::successors(first, next).collect()
}

fn fastest(standings: &Standings, scope: Scope) -> Option<&Entry> {
    let space = &standings.space;
    let (_, top) = standings.leader(|point| scope.admits(space, point))?;
    let tied = |entry: &&Entry| {
        scope.admits(space, &entry.point) && standings.score(entry).is_some_and(|rate| ties(rate, top))
    };
    standings.entries().iter().filter(tied).min_by_key(|entry| invasiveness(space, entry))
}

/// A recorded rate has no interval, and is taken as exact.
fn ties(rate: Rate, top: Rate) -> bool {
    let gap = 1.0 - rate.per_s / top.per_s;
    gap <= 0.0
        || top.interval.is_some() && (gap <= LEAST_GAIN || gap <= WIDEST_TIE && rate.high() >= top.low())
}

/// Orders ties, least invasive first: by the strongest effect on training, then the largest pictures, memory filled,
/// workers added, changes, workers and memory.
fn invasiveness(space: &Space, entry: &Entry) -> impl Ord + use<> {
    let changed = changed_axes(space, &entry.point);
    let effect = changed.iter().map(|&axis| space.axes()[axis].effect).max().unwrap_or(Effect::None);
    let workers = |point| space.value(point, knob::NUM_WORKERS).and_then(Value::as_int).unwrap_or(0);
    let usage = entry.outcome().usage;
    let added = workers(&entry.point).max(workers(space.baseline()));
    let (fills_memory, memory) =
        (knob::fills_memory(&entry.trial.config), (usage.peak_gpu_bytes, usage.peak_host_bytes));
    let image_size = Reverse(space.value(&entry.point, knob::IMAGE_SIZE).and_then(Value::as_int));
    (effect, image_size, fills_memory, added, changed.len(), workers(&entry.point), memory)
}

pub fn changed_axes(space: &Space, point: &Point) -> Vec<usize> {
    (0..point.0.len()).filter(|&axis| point.0[axis] != space.baseline().0[axis]).collect()
}

/// `point` with one change taken back.
pub fn without(space: &Space, point: &Point, axis: usize) -> Point {
    space.canonical(point.with(axis, space.baseline().0[axis]))
}
