//! Turns the line probe's times into shares of the baseline's step, and picks the lines that cost most.

mod inside;
mod slow_code;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use inside::Inside;
use serde::Serialize;
pub use slow_code::{Place, SlowCode};

use crate::journal::Record;
use crate::protocol::profile::{Activity, Component, ComponentKind, Profile, StackTime, site};
use crate::trial::Outcome;

const MOST_LINES: usize = 8;
const LEAST_SHARE: f64 = 0.02;
/// A line is left out if all but this part of its time is in listed lines that it calls.
const LEAST_OWN_PART: f64 = 0.25;
/// Code that runs in fewer of the steps counts too much in so short a probe. Each update of a GAN is a step.
const LEAST_FREQUENCY: f64 = 1.0 / 3.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotLine {
    pub file: String,
    /// The cell of a notebook. `line` is then within the cell.
    pub cell: Option<u32>,
    pub line: u32,
    /// The line's share of the baseline's step, with all that the line calls.
    pub share: f64,
    pub part: ProfiledPart,
    pub text: String,
    /// Where its time goes, if it only calls a framework.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<Inside>,
    /// The user's callback that it runs in.
    #[serde(skip)]
    pub callback: Option<Component>,
    /// What most of its time is for, and the share of the step that this alone takes.
    #[serde(skip)]
    pub activity: (Activity, f64),
    /// The share of the steps in which it ran.
    #[serde(skip)]
    pub frequency: f64,
    /// The line runs the model too, as the call of a trainer does.
    #[serde(skip)]
    pub trains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProfiledPart {
    Step,
    Loader,
}

impl HotLine {
    pub fn site(&self) -> String {
        site(&self.file, self.cell, self.line)
    }
}

/// A profile with each stack's share of the baseline's step.
pub struct LineShares<'a> {
    profile: &'a Profile,
    /// In the order of the profile's stacks.
    shares: Vec<(&'a StackTime, f64)>,
    /// What workers do outside the user's lines. In `shares` that counts for the line which waits for them.
    of_library_workers: Vec<(&'a StackTime, f64)>,
    step_s: f64,
}

impl<'a> LineShares<'a> {
    pub fn of(record: &'a Record, baseline: &Outcome) -> Option<Self> {
        Self::new(record.profile()?, baseline.wait_share(), baseline.step_s().unwrap_or(0.0))
    }

    /// Tracing slows loading and the rest unequally, so they are weighted by the baseline's `wait_share`.
    /// The wait for workers is divided among their lines, as far as they were busy.
    fn new(profile: &'a Profile, wait_share: Option<f64>, step_s: f64) -> Option<Self> {
        let sum = |is_counted: &dyn Fn(&StackTime) -> bool| -> f64 {
            let counted = profile.stacks.iter().filter(|stack| is_counted(stack));
            // An empty `sum` is -0, which would turn a quotient's sign.
            counted.fold(0.0, |sum, stack| sum + stack.seconds)
        };
        let waited_s = sum(&|stack| stack.worker == 0 && stack.activity == Activity::Loader);
        let trained_s = sum(&|stack| matches!(stack.activity, Activity::Model | Activity::Other));
        let workers = profile.stacks.iter().map(|stack| stack.worker).max().unwrap_or(0);
        let per_worker_s = (waited_s / sum(&|stack| stack.worker > 0)).min(1.0 / f64::from(workers.max(1)));
        let explained_s = per_worker_s * sum(&|stack| stack.worker > 0 && !stack.lines.is_empty());
        let scale = wait_share.map(|share| share / (1.0 - share) * trained_s / waited_s);
        let scale = scale.filter(|scale| scale.is_finite()).unwrap_or(1.0);
        let weight = |stack: &StackTime| match stack.activity {
            Activity::Loader if stack.worker == 0 => scale * (1.0 - explained_s / waited_s).max(0.0),
            Activity::Loader if stack.lines.is_empty() => 0.0,
            Activity::Loader => scale * per_worker_s,
            _ => 1.0,
        };
        let total_s: f64 = profile.stacks.iter().map(|stack| weight(stack) * stack.seconds).sum();
        let shares = profile.stacks.iter().map(|stack| (stack, weight(stack) * stack.seconds / total_s));
        let unlisted = profile.stacks.iter().filter(|stack| stack.worker > 0 && stack.lines.is_empty());
        let of_library_workers =
            unlisted.map(|stack| (stack, scale * per_worker_s * stack.seconds / total_s)).collect();
        (total_s > 0.0).then(|| Self { profile, shares: shares.collect(), of_library_workers, step_s })
    }

    /// The share of the step in the model's kernels, if they run on a CPU.
    pub fn kernel_share(&self) -> Option<f64> {
        let of_model =
            self.shares.iter().filter(|(stack, share)| stack.activity == Activity::Model && *share > 0.0);
        of_model.map(|(stack, share)| Some(share * stack.native_s? / stack.seconds)).sum()
    }

    fn is_frequent(&self, stack: &StackTime) -> bool {
        stack.steps as f64 >= LEAST_FREQUENCY * self.profile.steps as f64
    }

    pub fn share_of(&self, activity: Activity) -> f64 {
        self.shares.iter().filter(|(stack, _)| stack.activity == activity).map(|(_, share)| share).sum()
    }

    /// The largest first.
    pub fn hot_lines(&self) -> Vec<HotLine> {
        let mut depths = BTreeMap::new();
        for (depth, &line) in self.shares.iter().flat_map(|(stack, _)| stack.lines.iter().enumerate()) {
            depths.entry(line).and_modify(|most: &mut usize| *most = depth.max(*most)).or_insert(depth);
        }
        let mut innermost_first: Vec<usize> = depths.keys().copied().collect();
        innermost_first.sort_by_key(|line| std::cmp::Reverse(depths[line]));
        let (mut listed, mut lines) = (BTreeSet::new(), Vec::new());
        for index in innermost_first {
            let is_covered = |stack: &StackTime| {
                stack.lines.iter().skip_while(|&&line| line != index).any(|line| listed.contains(line))
            };
            let own: f64 =
                self.with(index).filter(|(stack, _)| !is_covered(stack)).map(|(_, share)| share).sum();
            let line =
                self.describe(index).filter(|line| own >= LEAST_SHARE.max(LEAST_OWN_PART * line.share));
            listed.extend(line.is_some().then_some(index));
            lines.extend(line);
        }
        lines.sort_by(|a, b| b.share.total_cmp(&a.share));
        lines.truncate(MOST_LINES);
        lines
    }

    fn with(&self, line: usize) -> impl Iterator<Item = (&'a StackTime, f64)> + '_ {
        self.shares.iter().copied().filter(move |(stack, _)| stack.lines.contains(&line))
    }

    fn own_callback(&self, line: usize) -> Option<Component> {
        let (costliest, _) = self.with(line).max_by(|a, b| a.1.total_cmp(&b.1))?;
        costliest.component.clone().filter(|it| it.kind == ComponentKind::Callback && it.package.is_none())
    }

    fn describe(&self, index: usize) -> Option<HotLine> {
        let mut by_activity = BTreeMap::new();
        for (stack, share) in self.with(index) {
            *by_activity.entry(stack.activity).or_insert(0.0) += share;
        }
        let (&activity, &most) = by_activity.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let (source, share) = (self.profile.lines.get(index)?, by_activity.values().sum::<f64>());
        let steps = self.with(index).map(|(stack, _)| stack.steps).max()?;
        Some(HotLine {
            file: source.file.clone(),
            cell: source.cell,
            line: source.line,
            share: share.min(1.0),
            part: if activity == Activity::Loader { ProfiledPart::Loader } else { ProfiledPart::Step },
            text: source.text.clone(),
            inside: self.inside(index),
            callback: self.own_callback(index),
            activity: (activity, most),
            frequency: steps as f64 / self.profile.steps.max(1) as f64,
            trains: by_activity.get(&Activity::Model).is_some_and(|&model| model >= LEAST_SHARE),
        })
    }
}
