//! Decides which of the slow code that the line probe has recognised is worth rewriting.

use std::collections::BTreeMap;

use super::LineShares;
use crate::protocol::profile::{Activity, Component, ComponentKind, Fault, FaultKind, SourceLine, StackTime};

/// All the code of one kind has to take this share of a step, and this long.
const LEAST_SHARE: f64 = 0.15;
const LEAST_S: f64 = 0.25e-3;
/// A smaller place is not named beside the costliest.
const LEAST_SHARE_OF_A_PLACE: f64 = 0.03;

/// All the slow code of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct SlowCode {
    pub kind: FaultKind,
    /// The costliest first. There is at least one.
    pub places: Vec<Place>,
    /// Of the baseline's step, with what it adds to the backward pass.
    pub share: f64,
    /// The part of `share` that the profile counts as the model's work.
    pub model_share: f64,
    pub is_in_loader: bool,
    /// The sites of all the lines that it runs.
    pub sites: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// Of the line with the most time.
    pub site: String,
    pub loop_site: Option<String>,
    pub component: Option<Component>,
    share: f64,
}

impl Place {
    /// Where a rewrite begins.
    pub fn start(&self) -> &str {
        self.loop_site.as_ref().unwrap_or(&self.site)
    }
}

impl<'a> LineShares<'a> {
    /// The costliest first.
    pub fn slow_code(&self) -> Vec<SlowCode> {
        let mut by_kind: BTreeMap<FaultKind, Vec<&Fault>> = BTreeMap::new();
        self.profile.faults.iter().for_each(|fault| by_kind.entry(fault.kind).or_default().push(fault));
        let all = by_kind.into_iter().filter_map(|(kind, faults)| self.of_kind(kind, &faults));
        let matters = |code: &SlowCode| code.share >= LEAST_SHARE && code.share * self.step_s >= LEAST_S;
        let mut found: Vec<SlowCode> = all.filter(matters).collect();
        found.sort_by(|a, b| b.share.total_cmp(&a.share));
        found
    }

    fn of_kind(&self, kind: FaultKind, faults: &[&Fault]) -> Option<SlowCode> {
        let is_backward =
            |stack: &StackTime| stack.component.as_ref().is_some_and(|it| it.kind == ComponentKind::Backward);
        let backward: f64 = self.shares.iter().filter(|(stack, _)| is_backward(stack)).map(|it| it.1).sum();
        let (mut places, mut stacks, mut of_backward) = (Vec::new(), Vec::new(), 0.0);
        for fault in faults {
            let mut own: Vec<_> =
                fault.stacks.iter().filter_map(|&it| self.shares.get(it)).copied().collect();
            if !own.iter().any(|(stack, _)| self.is_frequent(stack)) {
                continue;
            }
            own.sort_by(|a, b| b.1.total_cmp(&a.1));
            places.extend(self.places(fault, &own));
            of_backward += fault.backward_share * backward;
            stacks.extend(own);
        }
        places.sort_by(|a, b| b.share.total_cmp(&a.share));
        let named = places.iter().filter(|place| place.share >= LEAST_SHARE_OF_A_PLACE).count();
        places.truncate(named.max(1));
        let share_of =
            |activity| stacks.iter().filter(|it| it.0.activity == activity).map(|it| it.1).sum::<f64>();
        let share = stacks.iter().map(|(_, share)| share).sum::<f64>() + of_backward;
        let lines = stacks.iter().flat_map(|(stack, _)| &stack.lines);
        (!places.is_empty()).then(|| SlowCode {
            kind,
            places,
            share,
            model_share: share_of(Activity::Model) + of_backward,
            is_in_loader: share_of(Activity::Loader) > share / 2.0,
            sites: lines.filter_map(|&line| self.site(line)).collect(),
        })
    }

    /// A loop is one place, and otherwise each line is one. The costliest of the `stacks` comes first.
    fn places(&self, fault: &Fault, stacks: &[(&'a StackTime, f64)]) -> Vec<Place> {
        let mut places: BTreeMap<usize, Place> = BTreeMap::new();
        for &(stack, share) in stacks {
            let Some((&line, site)) = stack.lines.last().and_then(|line| Some((line, self.site(*line)?)))
            else {
                continue;
            };
            let loop_site = fault.loop_line.and_then(|line| self.site(line));
            let first = Place { site, loop_site, component: stack.component.clone(), share: 0.0 };
            places.entry(fault.loop_line.unwrap_or(line)).or_insert(first).share += share;
        }
        places.into_values().collect()
    }

    fn site(&self, line: usize) -> Option<String> {
        self.profile.lines.get(line).map(SourceLine::site)
    }
}
