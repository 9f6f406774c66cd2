//! Divides the time of a line that only calls a framework among that framework's modules, callbacks and transforms.

use std::collections::BTreeMap;

use serde::Serialize;

use super::LineShares;
use crate::protocol::profile::{Activity, Component, ComponentKind, StackTime};

/// A line is looked into if it spends this share of a step outside the user's other lines.
const LEAST_LINE_SHARE: f64 = 0.25;
const LEAST_SHARE: f64 = 0.03;
const MOST_PARTS: usize = 7;

/// A part of what a line calls.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Inside {
    pub name: String,
    /// Its share of the baseline's step, without the other parts that it calls.
    pub share: f64,
    /// The share of the step that it takes, in most steps, outside the model's passes, its optimizer and loading.
    #[serde(skip)]
    pub overhead_share: f64,
}

/// A library's component, or else the rest of an activity.
type Part<'a> = Result<&'a Component, Activity>;

impl LineShares<'_> {
    /// The largest first. Empty where it would only repeat the line, as for `loss.backward()`.
    pub(super) fn inside(&self, line: usize) -> Vec<Inside> {
        let mut parts: BTreeMap<Part, (f64, f64)> = BTreeMap::new();
        for (stack, share) in self.with(line).filter(|(stack, _)| stack.lines.last() == Some(&line)) {
            let (all, overhead) = parts.entry(part_of(stack)).or_default();
            *all += share;
            if stack.activity == Activity::Other && self.is_frequent(stack) {
                *overhead += share;
            }
        }
        let line_share: f64 = parts.values().map(|(share, _)| share).sum();
        // The line's wait for the loader's workers goes to what they do in libraries.
        let waits = |stack: &StackTime| stack.worker == 0 && part_of(stack) == Err(Activity::Loader);
        let all_waits: f64 = self.shares.iter().filter(|(stack, _)| waits(stack)).map(|(_, it)| it).sum();
        if let Some(&(wait, _)) = parts.get(&Err(Activity::Loader)).filter(|_| all_waits > 0.0) {
            let busy: f64 = self.of_library_workers.iter().map(|(_, share)| share).sum();
            for &(stack, share) in &self.of_library_workers {
                let moved = share * wait / all_waits.max(busy);
                parts.entry(part_of(stack)).or_default().0 += moved;
                parts.entry(Err(Activity::Loader)).or_default().0 -= moved;
            }
        }
        parts.retain(|_, (share, _)| *share >= LEAST_SHARE);
        let kinds: Vec<ComponentKind> = parts.keys().flatten().map(|component| component.kind).collect();
        let repeats_line = matches!(kinds[..], [] | [ComponentKind::Backward | ComponentKind::Optimizer]);
        if line_share < LEAST_LINE_SHARE || repeats_line {
            return Vec::new();
        }
        let describe = |(part, (share, overhead)): (Part, (f64, f64))| Inside {
            name: part.map_or_else(|activity| rest_of(activity).to_owned(), Component::to_string),
            share,
            overhead_share: if part.is_ok() { overhead } else { 0.0 },
        };
        let mut inside: Vec<Inside> = parts.into_iter().map(describe).collect();
        inside.sort_by(|a, b| b.share.total_cmp(&a.share));
        inside.truncate(MOST_PARTS);
        inside
    }
}

fn part_of(stack: &StackTime) -> Part<'_> {
    let is_named = |component: &&Component| component.package.is_some();
    let component = stack.component.as_ref().filter(|_| stack.activity != Activity::Validation);
    component.filter(is_named).ok_or(stack.activity)
}

fn rest_of(activity: Activity) -> &'static str {
    match activity {
        Activity::Loader => "the rest of loading, or waiting for it",
        Activity::Model => "the rest of the model's step",
        Activity::Validation => "validation",
        Activity::Other => "the rest of the loop",
    }
}
