//! The verdict of a sweep, as `summary.json` holds it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::costs::Costs;
use super::diagnosis::validation::{Pass, Validation};
use super::diagnosis::{Bottleneck, Diagnosis};
use super::endurance::{self, RealRun, Verification};
use super::hot_lines::{HotLine, LineShares};
use super::patch::PatchSummary;
use super::proof::{Proof, Standing};
use super::quality::{self, Quality, QualityCheck, QualityEntry, QualityVerdict};
use super::untried_reason::Reason;
use super::verdict::{Change, Setting, Verdict, Winner};
use super::winners::{self, Scope};
use super::{Objection, Standings, confirmation, findings, hopeless, simpler, untried};
use crate::device::DeviceId;
use crate::error::bad_input;
use crate::journal::{Ending, Record};
use crate::policy::confirmation::LOOKS;
use crate::protocol::trial::Finding;
use crate::search::StrategyName;
use crate::space::{Config, Effect, Point, Value, describe, knob};
use crate::stats::paired::Speedup;

const FORMAT: u32 = 1;

/// How much of the space was searched.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Coverage {
    pub strategy: StrategyName,
    pub tried: usize,
    /// The size and the ending are `None` until the search has ended.
    pub space_size: Option<f64>,
    pub ended: Option<Ending>,
    /// By knob, the values that no trial had.
    pub untried_values: BTreeMap<String, Vec<Value>>,
    /// The untried values again, grouped by the reason.
    pub untried_because: BTreeMap<Reason, BTreeMap<String, Vec<Value>>>,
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
    /// The patch for `best_same_recipe`.
    #[serde(rename = "adoption")]
    pub patch: Option<PatchSummary>,
    pub best_by_image_size: Vec<Setting>,
    pub verdict: Verdict,
    pub speedup: Option<Speedup>,
    pub bottleneck: Option<Bottleneck>,
    pub diagnosis: Option<Diagnosis>,
    pub hot_lines: Vec<HotLine>,
    pub findings: Vec<Finding>,
    pub inert_knobs: Vec<String>,
    pub file_protection: Option<String>,
    pub search: Coverage,
    /// How often the user's command was started.
    pub launches: Option<u32>,
    pub verify: Option<Verification>,
    pub quality: Option<Vec<QualityEntry>>,
    pub quality_check: Option<QualityCheck>,
    /// The candidate that was as good, and got to the baseline's loss first.
    #[serde(skip)]
    pub quickest_as_good: Option<Winner>,
    pub run: Option<RealRun>,
}

impl Summary {
    /// The winner to train with. Only the user can allow a change of the recipe, and none that has learnt worse is given.
    pub fn recommended(&self, allow_recipe_change: bool) -> Result<&Winner> {
        let winner = match (allow_recipe_change, &self.quickest_as_good) {
            (true, Some(winner)) => return Ok(winner),
            (true, None) => &self.best,
            (false, _) => &self.best_same_recipe,
        };
        if self.quality_of(winner).is_none_or(|entry| entry.verdict != QualityVerdict::Worse) {
            return Ok(winner);
        }
        let changes = winner.changes.iter().map(|change| (change.knob.clone(), change.to.clone())).collect();
        let instead = if winner.changes_recipe {
            "Leave out --allow-recipe-change to keep the recipe"
        } else {
            "Tune again with --fresh, and list the knobs to search with --knob"
        };
        Err(bad_input!("the model learnt worse with {} in `verify --quality`. {instead}", describe(&changes)))
    }

    pub fn quality_of(&self, winner: &Winner) -> Option<&QualityEntry> {
        let config = &winner.setting.config;
        self.quality.iter().flatten().find(|entry| entry.config == *config || entry.to_apply == *config)
    }

    /// What `verify --quality` would train.
    pub fn quality_candidates(&self, record: &Record, standings: &Standings) -> Vec<Config> {
        quality::candidates::all(
            record,
            standings,
            [&self.best, &self.best_same_recipe],
            &self.best_by_image_size,
        )
    }

    pub fn new(record: &Record, standings: &Standings) -> Self {
        let results = Results { record, standings, validation: Validation::new(record) };
        let best_same_recipe = results.winner(Scope::SameRecipe);
        let best = better(results.winner(Scope::AnyRecipe), &best_same_recipe);
        let findings =
            findings::collect(record, standings, &[&best_same_recipe.setting.config, &best.setting.config]);
        let device = &record.environment.device;
        let first = record.trials.iter().find(|trial| trial.outcome.ready.is_some());
        let uncounted = first.is_some_and(|trial| !trial.outcome.counts_samples());
        let counts_steps = uncounted && record.plan.workload.is_script();
        let mut baseline = results.setting(standings.space.baseline());
        // The probes compare with a rate that had as many cores as they did.
        let searched = standings.baseline().and_then(|entry| entry.rate()).map(|rate| rate.per_s);
        let probed =
            if record.environment.machine.share.is_some() { searched } else { baseline.samples_per_s };
        let diagnosis = probed.and_then(|per_s| Diagnosis::new(record, standings, per_s));
        let checked = Quality::of(record, standings);
        let quality = checked.as_ref().map(Quality::entries);
        let quickest_as_good =
            quality.as_deref().and_then(|it| results.quickest_as_good(it, &best_same_recipe));
        let winners: Vec<&Winner> = [&best_same_recipe, &best].into_iter().chain(&quickest_as_good).collect();
        let verify = Verification::latest(record, standings, &winners);
        let shares = standings.baseline().and_then(|entry| LineShares::of(record, entry.outcome()));
        let patch = PatchSummary::of(record, standings, &best_same_recipe);
        let proven_per_s = patch.as_ref().and_then(|patch| Some(patch.gain.as_ref()?.baseline_per_s));
        baseline.samples_per_s = proven_per_s.or(baseline.samples_per_s);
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
            patch,
            verdict: best.verdict,
            speedup: best.speedup,
            best,
            best_same_recipe,
            bottleneck: diagnosis.as_ref().map(|diagnosis| diagnosis.bottleneck),
            diagnosis,
            hot_lines: shares.map(|shares| shares.hot_lines()).unwrap_or_default(),
            findings,
            inert_knobs: record.plan.inert.keys().cloned().collect(),
            file_protection: record.environment.protection.clone(),
            search: coverage(record, standings),
            launches: record.launches(),
            verify,
            quality,
            quality_check: checked.as_ref().map(Quality::check),
            quickest_as_good,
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
    validation: Validation,
}

impl Results<'_> {
    fn setting(&self, point: &Point) -> Setting {
        let config = self.standings.space.config(point);
        let searched = || Some(self.standings.get(point)?.rate()?.per_s);
        Setting { samples_per_s: confirmation::mean_rate(self.record, &config).or_else(searched), config }
    }

    fn winner(&self, scope: Scope) -> Winner {
        let space = &self.standings.space;
        let finalist = self.record.finalists.as_ref().map(|(finalists, _)| match scope {
            Scope::SameRecipe => &finalists.same_recipe,
            Scope::AnyRecipe => &finalists.best,
        });
        // A journal may hold a finalist that was ranked in steps, and rates in steps do not compare.
        let may_win = |config: &&Config| {
            let entry = self.standings.of_config(config);
            entry.is_none_or(|entry| entry.objection != Some(Objection::SamplesUnknown))
        };
        let finalist = finalist.filter(may_win);
        let picked = || winners::pick(self.standings, scope).map(|entry| entry.point.clone());
        let candidate = finalist
            .and_then(|config| space.point(config))
            .or_else(picked)
            .unwrap_or_else(|| space.baseline().clone());
        let standing = finalist.map(|config| confirmation::standing(self.record, config));
        let (verdict, speedup) = match standing {
            Some(_) if candidate == *space.baseline() => (Verdict::NoProvenGain, None),
            Some(standing) if standing.is_turned_down() => (Verdict::NoProvenGain, standing.speedup),
            Some(standing) if standing.speedup.is_some() && self.is_backed() => {
                (Verdict::Faster, standing.speedup)
            }
            _ => (Verdict::Unconfirmed, None),
        };
        let point = if verdict == Verdict::NoProvenGain { space.baseline() } else { &candidate };
        let by_trials = self.by_trials(point, verdict, speedup);
        match Proof::of(self.record, self.standings, &by_trials.setting.config) {
            Some(proof) => self.by_proof(by_trials, &proof),
            None => by_trials,
        }
    }

    /// A proof may have left out some changes, and counts only if it has kept the recipe that was judged.
    fn quickest_as_good(&self, entries: &[QualityEntry], same_recipe: &Winner) -> Option<Winner> {
        let as_good = entries.iter().filter(|entry| entry.verdict == QualityVerdict::AsGood);
        let time_s = |entry: &QualityEntry| entry.time_to_loss_s.unwrap_or(f64::INFINITY);
        let config = &as_good.min_by(|a, b| time_s(a).total_cmp(&time_s(b)))?.to_apply;
        if *config == same_recipe.setting.config {
            return Some(same_recipe.clone());
        }
        let mut by_trials = self.by_trials(&self.standings.space.point(config)?, Verdict::Unconfirmed, None);
        by_trials.setting.config.clone_from(config);
        let is_as_judged = |proof: &Proof| {
            let is_minor = |name: &str| {
                self.record.plan.axes.iter().any(|axis| axis.name == name && axis.effect < Effect::Samples)
            };
            config.iter().all(|(name, value)| is_minor(name) || proof.patched.config.get(name) == Some(value))
        };
        Some(match Proof::of(self.record, self.standings, config).filter(is_as_judged) {
            Some(proof @ Proof { standing: Standing::Passed(_), .. }) => self.by_proof(by_trials, &proof),
            _ => by_trials,
        })
    }

    /// Whether the confirmation's result may stand. A script's rounds end early only because a proof is to follow, and
    /// without any rounds that proof must have passed: the baseline's one trial may have been disturbed.
    fn is_backed(&self) -> bool {
        let Some((finalists, _)) = &self.record.finalists else { return false };
        let proof = Proof::of(self.record, self.standings, &finalists.same_recipe);
        match confirmation::runs(self.record, &finalists.baseline).len() {
            0 => proof.is_some_and(|proof| matches!(proof.standing, Standing::Passed(_))),
            rounds if rounds < LOOKS[0] && self.record.plan.workload.is_script() => {
                !self.record.patched.is_empty()
            }
            _ => true,
        }
    }

    /// What the trials say. For a script that holds only until its proof.
    fn by_trials(&self, point: &Point, verdict: Verdict, speedup: Option<Speedup>) -> Winner {
        let space = &self.standings.space;
        let job = self.standings.job.filter(|job| job.counts_epochs || space.keeps_steps(point));
        let job = job.zip(self.costs(space.baseline(), false).zip(self.costs(point, true)));
        let is_script = self.record.plan.workload.is_script();
        Winner {
            setting: self.setting(point),
            verdict,
            speedup,
            changes: self.changes(point, speedup),
            changes_recipe: !space.keeps_recipe(point),
            job: job.and_then(|(job, (before, after))| job.projection(before, after)),
            job_speedup: job
                .filter(|_| is_script)
                .and_then(|(job, (before, after))| job.speedup(before, after)),
        }
    }

    fn by_proof(&self, by_trials: Winner, proof: &Proof) -> Winner {
        let space = &self.standings.space;
        let unchanged = |winner| Winner { job: None, job_speedup: Some(1.0), ..winner };
        match (&proof.standing, space.point(&proof.patched.config)) {
            (Standing::Passed(gain), Some(point)) => {
                let changes_recipe = !space.keeps_recipe(&point);
                let counts_validation = gain.saw_validation
                    || gain.saw_the_end && self.validation == Validation::NoneSeen
                    || self.standings.job.is_some_and(|job| job.rounds_per_sample.is_some());
                let is_known = counts_validation
                    && (space.keeps_steps(&point) || self.standings.job.is_some_and(|job| job.counts_epochs));
                Winner {
                    setting: Setting {
                        config: proof.patched.config.clone(),
                        samples_per_s: Some(gain.per_s),
                    },
                    verdict: Verdict::Faster,
                    speedup: Some(gain.steps),
                    changes: self.changes(&point, Some(gain.steps)),
                    changes_recipe,
                    job: gain.projection.filter(|_| is_known),
                    job_speedup: is_known.then_some(gain.job.ratio),
                }
            }
            (Standing::NotRun, _) if by_trials.changes_recipe => by_trials,
            (Standing::NotRun, _) if by_trials.changes.is_empty() => unchanged(by_trials),
            (Standing::NotRun, _) => {
                Winner { verdict: Verdict::Unconfirmed, job: None, job_speedup: None, ..by_trials }
            }
            _ => unchanged(self.by_trials(space.baseline(), Verdict::NoProvenGain, None)),
        }
    }

    /// `speedup` is that of all of them.
    fn changes(&self, point: &Point, speedup: Option<Speedup>) -> Vec<Change> {
        let space = &self.standings.space;
        let rate = |point: &Point| Some(self.standings.get(point)?.rate()?.per_s);
        // The search may have added a change before others, and so have timed it only without those.
        let contribution = |index: usize| {
            let simpler =
                self.standings.get(point).into_iter().flat_map(|entry| simpler::than(self.standings, entry));
            let with = [point]
                .into_iter()
                .chain(simpler.map(|entry| &entry.point))
                .filter(|it| it.0[index] == point.0[index]);
            with.into_iter().find_map(|with| Some(rate(with)? / rate(&winners::without(space, with, index))?))
        };
        let change = |index: usize| {
            let axis = &space.axes()[index];
            Change {
                knob: axis.name.clone(),
                from: axis.levels[space.baseline().0[index]].clone(),
                to: axis.levels[point.0[index]].clone(),
                contribution: contribution(index),
            }
        };
        let mut changes: Vec<Change> = winners::changed_axes(space, point).into_iter().map(change).collect();
        // A lone change has been measured again since the search, which may have been lucky.
        if let ([only], Some(speedup)) = (&mut changes[..], speedup) {
            only.contribution = Some(speedup.ratio);
        }
        changes
    }

    /// A point's costs and its time for a round of validation, with the script's own loaders or `tuned` ones.
    fn costs(&self, point: &Point, tuned: bool) -> Option<(Costs, f64)> {
        let setting = self.setting(point);
        let costs = self.standings.costs(self.standings.get(point)?, setting.samples_per_s?);
        let under_winner = self.record.validation_under(&self.record.plan.changes(&setting.config));
        let round_s = match under_winner.map(Pass::of) {
            _ if !tuned => self.validation.round_s(),
            // Validation has failed under these settings.
            Some(None) => return None,
            Some(Some(pass)) => pass.pass_s,
            None => self.validation.tuned_round_s(),
        };
        Some((costs, round_s.unwrap_or(0.0)))
    }

    fn by_image_size(&self, best: &Setting) -> Vec<Setting> {
        let space = &self.standings.space;
        let Some(axis) = space.axis_index(knob::IMAGE_SIZE) else { return Vec::new() };
        let at_size = |(level, size): (usize, &Value)| {
            if best.config.get(knob::IMAGE_SIZE) == Some(size) {
                return best.samples_per_s.map(|_| best.clone());
            }
            let resized = space.baseline().with(axis, level);
            let (entry, _) =
                self.standings.leader(|point| point.0[axis] == level && space.same_work(point, &resized))?;
            Some(self.setting(&entry.point))
        };
        space.axes()[axis].levels.iter().enumerate().filter_map(at_size).collect()
    }
}

fn coverage(record: &Record, standings: &Standings) -> Coverage {
    let left_by_search = match record.ended {
        Some((Ending::Budget, _)) => Reason::Budget,
        Some((Ending::Trials, _)) => Reason::Trials,
        Some((Ending::Complete | Ending::NoGainLeft, _)) => Reason::NoGainExpected,
        Some((Ending::CannotPay, _)) => Reason::CannotPay,
        None => Reason::Unfinished,
    };
    let mut untried_values: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    let mut untried_because: BTreeMap<Reason, BTreeMap<String, Vec<Value>>> = BTreeMap::new();
    let small_parts = hopeless::small_parts(record, standings);
    for ((axis, level), place) in untried::levels(standings, |_| true) {
        let is_small = record.plan.search.strategy.races() && small_parts.contains(&(axis, level));
        let axis = &standings.space.axes()[axis];
        let was_passed_over =
            is_small && matches!(left_by_search, Reason::NoGainExpected | Reason::CannotPay);
        let why =
            was_passed_over.then_some(Reason::SmallPart).or(place.err().filter(|_| !record.plan.is_replay()));
        let why = why.unwrap_or(left_by_search);
        for values in [&mut untried_values, untried_because.entry(why).or_default()] {
            values.entry(axis.name.clone()).or_default().push(axis.levels[level].clone());
        }
    }
    Coverage {
        strategy: record.plan.search.strategy,
        tried: standings.entries().len(),
        space_size: record.ended.map(|(_, size)| size),
        ended: record.ended.map(|(ending, _)| ending),
        untried_values,
        untried_because,
        elapsed_s: record.elapsed_s,
    }
}
