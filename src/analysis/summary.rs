//! The verdict of a sweep, as `summary.json` holds it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::confirmation::Confirmation;
use super::diagnosis::{self, Bottleneck, Diagnosis};
use super::endurance::{self, RealRun, Verification};
use super::job::Projection;
use super::verdict::{Change, Setting, Verdict, Winner};
use super::winners::{self, Scope};
use super::{Standings, findings};
use crate::device::DeviceId;
use crate::journal::{Ending, Record};
use crate::protocol::trial::Finding;
use crate::search::StrategyName;
use crate::space::{Point, Value, knob};
use crate::stats::paired::Speedup;
use crate::workload::Workload;

const FORMAT: u32 = 1;

/// How much of the space was searched.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Coverage {
    pub strategy: StrategyName,
    pub tried: usize,
    /// These two are `None` until the search has ended.
    pub space_size: Option<f64>,
    pub ended: Option<Ending>,
    /// By knob, the values that no trial had.
    pub untried_values: BTreeMap<String, Vec<Value>>,
    pub elapsed_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub format: u32,
    pub device: DeviceId,
    pub device_name: Option<String>,
    /// Why the CPU was used, when nobody asked for it.
    pub cpu_reason: Option<String>,
    /// Whether the baseline's fp32 convolutions and RNNs run in TF32, if it has any on CUDA.
    pub cudnn_tf32: Option<bool>,
    pub rate_unit: &'static str,
    pub baseline: Setting,
    pub best: Winner,
    pub best_same_recipe: Winner,
    pub best_by_image_size: Vec<Setting>,
    pub verdict: Verdict,
    pub speedup: Option<Speedup>,
    pub bottleneck: Option<Bottleneck>,
    pub diagnosis: Option<Diagnosis>,
    pub findings: Vec<Finding>,
    pub inert_knobs: Vec<String>,
    pub file_protection: Option<String>,
    pub search: Coverage,
    pub verify: Option<Verification>,
    pub run: Option<RealRun>,
}

impl Summary {
    /// The winner to train with. Only the user can allow a change of the batch size.
    pub fn recommended(&self, allow_recipe_change: bool) -> &Winner {
        if allow_recipe_change { &self.best } else { &self.best_same_recipe }
    }

    pub fn new(record: &Record, standings: &Standings) -> Self {
        let results = Results { record, standings, confirmation: Confirmation::new(record) };
        let best_same_recipe = results.winner(Scope::SameRecipe);
        let best = better(results.winner(Scope::SameWork), &best_same_recipe);
        let findings =
            findings::collect(record, standings, &[&best_same_recipe.setting.config, &best.setting.config]);
        let device = &record.environment.device;
        let uncounted = record
            .trials
            .iter()
            .filter_map(|trial| trial.outcome.ready.as_ref())
            .any(|ready| ready.loader.is_none());
        let counts_steps = uncounted && matches!(record.plan.workload, Workload::Script(_));
        let baseline = results.setting(standings.space.baseline());
        // The probes compare with a rate that had as many cores as they did.
        let searched = standings.baseline().and_then(|entry| entry.rate()).map(|rate| rate.per_s);
        let probed =
            if record.environment.machine.share.is_some() { searched } else { baseline.samples_per_s };
        let diagnosis = probed.and_then(|per_s| Diagnosis::new(record, standings, per_s));
        let verify = Verification::latest(record, standings, [&best_same_recipe, &best]);
        let mut summary = Self {
            format: FORMAT,
            device: device.id.clone(),
            device_name: device
                .name
                .clone()
                .or_else(|| record.environment.machine.cpu.clone().filter(|_| device.id.is_cpu())),
            cpu_reason: device.cpu_reason.clone(),
            cudnn_tf32: standings.baseline().and_then(|entry| entry.outcome().ready.as_ref()?.cudnn_tf32),
            rate_unit: if counts_steps { "steps/s" } else { "samples/s" },
            baseline,
            best_by_image_size: results.by_image_size(&best.setting),
            verdict: best.verdict,
            speedup: best.speedup,
            best,
            best_same_recipe,
            bottleneck: diagnosis.as_ref().map(|diagnosis| diagnosis.bottleneck),
            diagnosis,
            findings,
            inert_knobs: record.plan.inert.keys().cloned().collect(),
            file_protection: record.environment.protection.clone(),
            search: coverage(record, standings),
            verify,
            run: record.run.as_deref().map(RealRun::new),
        };
        let long_runs = (summary.verify.as_ref(), summary.run.as_ref());
        endurance::add_findings(&mut summary.findings, record, long_runs, summary.rate_unit);
        summary
    }
}

/// A change of recipe has to be proven, and to beat the proven winner that needs none.
fn better(best: Winner, same_recipe: &Winner) -> Winner {
    let proven = |winner: &Winner| {
        winner.speedup.filter(|_| winner.verdict == Verdict::Faster).map(|speedup| speedup.ratio)
    };
    if proven(same_recipe) > proven(&best) { same_recipe.clone() } else { best }
}

struct Results<'a> {
    record: &'a Record,
    standings: &'a Standings,
    confirmation: Confirmation<'a>,
}

impl Results<'_> {
    fn setting(&self, point: &Point) -> Setting {
        let config = self.standings.space.config(point);
        let searched = || Some(self.standings.get(point)?.rate()?.per_s);
        Setting { samples_per_s: self.confirmation.mean_rate(&config).or_else(searched), config }
    }

    fn winner(&self, scope: Scope) -> Winner {
        let space = &self.standings.space;
        let finalist = self.record.finalists.as_ref().map(|(finalists, _)| match scope {
            Scope::SameRecipe => &finalists.same_recipe,
            Scope::SameWork => &finalists.best,
        });
        let picked = || winners::pick(self.standings, scope).map(|entry| entry.point.clone());
        let candidate = finalist
            .and_then(|config| space.point(config))
            .or_else(picked)
            .unwrap_or_else(|| space.baseline().clone());
        let standing = finalist.map(|config| self.confirmation.standing(config));
        let (verdict, speedup) = match standing {
            Some(_) if candidate == *space.baseline() => (Verdict::NoProvenGain, None),
            Some(standing) if standing.speedup.is_some_and(|speedup| speedup.is_proven()) => {
                (Verdict::Faster, standing.speedup)
            }
            Some(standing) if standing.settled || standing.speedup.is_some() => {
                (Verdict::NoProvenGain, standing.speedup)
            }
            _ => (Verdict::Unconfirmed, None),
        };
        let point = if verdict == Verdict::NoProvenGain { space.baseline() } else { &candidate };
        let mut changes = self.changes(point);
        // The confirmation has measured a lone change better than the search, which may have been lucky.
        if let ([only], Some(speedup)) = (&mut changes[..], speedup) {
            only.contribution = Some(speedup.ratio);
        }
        Winner {
            setting: self.setting(point),
            verdict,
            speedup,
            changes,
            changes_recipe: !space.keeps_recipe(point),
            job: self.projection(point),
        }
    }

    fn changes(&self, point: &Point) -> Vec<Change> {
        let space = &self.standings.space;
        let rate = |point: &Point| Some(self.standings.get(point)?.rate()?.per_s);
        let change = |index: usize| {
            let axis = &space.axes()[index];
            Change {
                knob: axis.name.clone(),
                from: axis.levels[space.baseline().0[index]].clone(),
                to: axis.levels[point.0[index]].clone(),
                contribution: rate(point)
                    .zip(rate(&winners::without(space, point, index)))
                    .map(|(with, without)| with / without),
            }
        };
        winners::changed_axes(space, point).into_iter().map(change).collect()
    }

    fn projection(&self, point: &Point) -> Option<Projection> {
        let costs = |point: &Point| {
            self.standings.costs(self.standings.get(point)?, self.setting(point).samples_per_s?)
        };
        let pause_s = diagnosis::between_epochs_s(self.record, self.standings);
        let before = costs(self.standings.space.baseline())?;
        Some(Projection::new(self.record.plan.job?.epochs, before, costs(point)?, pause_s))
    }

    fn by_image_size(&self, best: &Setting) -> Vec<Setting> {
        let space = &self.standings.space;
        let Some(axis) = space.axis_index(knob::IMAGE_SIZE) else { return Vec::new() };
        let at_size = |(level, size): (usize, &Value)| {
            if best.config.get(knob::IMAGE_SIZE) == Some(size) {
                return best.samples_per_s.map(|_| best.clone());
            }
            let mut resized = space.baseline().clone();
            resized.0[axis] = level;
            let (entry, _) =
                self.standings.leader(|point| point.0[axis] == level && space.same_work(point, &resized))?;
            Some(self.setting(&entry.point))
        };
        space.axes()[axis].levels.iter().enumerate().filter_map(at_size).collect()
    }
}

fn coverage(record: &Record, standings: &Standings) -> Coverage {
    let tried: BTreeSet<(usize, usize)> =
        standings.entries().iter().flat_map(|entry| entry.point.0.iter().copied().enumerate()).collect();
    let untried = standings.space.axes().iter().enumerate().map(|(index, axis)| {
        let levels = axis.choices().into_iter().filter(|&level| !tried.contains(&(index, level)));
        (axis.name.clone(), levels.map(|level| axis.levels[level].clone()).collect::<Vec<_>>())
    });
    Coverage {
        strategy: record.plan.search.strategy,
        tried: standings.entries().len(),
        space_size: record.ended.map(|(_, size)| size),
        ended: record.ended.map(|(ending, _)| ending),
        untried_values: untried.filter(|(_, values)| !values.is_empty()).collect(),
        elapsed_s: record.elapsed_s,
    }
}
