//! Every output of a sweep, built from its journal alone.

mod advice;
mod best;
mod chart;
pub mod comparison;
mod coverage;
mod diff;
pub mod endurance;
mod explanation;
mod html;
mod image_sizes;
mod obstacle;
pub mod patch;
pub mod quality;
mod remedies;
mod series;
mod steps;
mod surface_csv;
mod table;
pub mod terminal;
#[cfg(test)]
pub mod tests;
mod tone;
mod trace;
mod trials;
mod wording;

use std::path::Path;
use std::thread;

use anyhow::Result;

use crate::analysis::{Standings, Summary, Winner};
use crate::journal::{self, Record, folder};
use crate::policy::ranking::LEAST_GAIN;
use crate::protocol::patch::EditedFile;
use crate::secrets::Secrets;

pub use series::Choice;

/// A sweep with what it means. Its secrets are masked, so its command and settings are not fit to run.
pub struct Report {
    pub record: Record,
    pub standings: Standings,
    pub summary: Summary,
    secrets: Secrets,
}

impl Report {
    pub fn new(record: Record) -> Self {
        let (secrets, record) = (record.plan.secrets(), record.masked());
        let standings = Standings::new(&record);
        Self { summary: Summary::new(&record, &standings), standings, record, secrets }
    }

    /// The sweep in the results folder `out`, with the paths of its project as they are now.
    pub fn read(out: &Path) -> Result<Self> {
        Ok(Self::new(journal::read(out)?.located_if_certain(out)))
    }

    pub fn summary_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&self.summary)? + "\n")
    }

    /// A patch of an earlier release has had no attempt at a proof, so it is shown but never applied.
    pub fn can_apply(&self, winner: &Winner) -> bool {
        self.record.all_attempts().any(|(patched, _)| patched.config == winner.setting.config)
    }

    /// Whether there is anything to change that keeps the recipe. A patch may change only validation.
    fn has_change(&self) -> bool {
        self.summary.patch.is_some() || !self.summary.best_same_recipe.changes.is_empty()
    }

    /// Whether the winner with another recipe is worth a mention beside the one that keeps it.
    fn other_recipe_gains_more(&self) -> bool {
        let Summary { best, best_same_recipe, .. } = &self.summary;
        let gains = best.job_speedup.zip(best_same_recipe.job_speedup);
        best.changes_recipe && gains.is_none_or(|(other, same)| other > same * (1.0 + LEAST_GAIN))
    }

    /// Edited files as the lines of a diff, with their secrets masked.
    pub fn diff_lines(&self, files: &[EditedFile]) -> Vec<String> {
        diff::lines(files, &self.secrets)
    }

    pub fn write(&self, out: &Path) -> Result<()> {
        self.write_with(out, &Choice::default(), false)
    }

    /// `svg` adds each chart as SVG. A bad choice of knobs is refused before anything is written.
    pub fn write_with(&self, out: &Path, choice: &Choice, svg: bool) -> Result<()> {
        let charts = chart::all(self, choice)?;
        folder::replace(&out.join(folder::TRIALS), &trials::csv(self)?)?;
        folder::replace(&out.join(folder::SUMMARY), self.summary_json()?.as_bytes())?;
        if !self.record.diagnosis_only {
            folder::replace(&out.join(folder::BEST), best::toml(self)?.as_bytes())?;
        }
        if let Some(profile) = self.record.profile() {
            folder::replace(&out.join(folder::TRACE), trace::json(profile).as_bytes())?;
        }
        match self.summary.patch.as_ref().filter(|patch| patch.file.is_some()) {
            Some(patch) => {
                folder::replace(&out.join(folder::PATCH), &diff::diff(&patch.files, &self.secrets))?;
            }
            // A resumed sweep may have another winner now.
            None if !self.record.patched.is_empty() => drop(std::fs::remove_file(out.join(folder::PATCH))),
            None => {}
        }
        folder::mask_logs(out, &self.secrets.clone().with_environment())?;
        let long_runs = endurance::sources(self);
        let earlier = std::fs::read(out.join(folder::TIMELINE));
        if !long_runs.is_empty() || earlier.is_ok_and(|text| text.starts_with(endurance::csv(&[]).as_bytes()))
        {
            folder::replace(&out.join(folder::TIMELINE), endurance::csv(&long_runs).as_bytes())?;
        }
        if let Some(curves) = quality::csv(self)? {
            folder::replace(&out.join(folder::QUALITY), &curves)?;
        }
        thread::scope(|scope| {
            let pictures = scope.spawn(|| chart::files::write(&charts, &out.join(folder::CHARTS), svg));
            folder::replace_with(&out.join(folder::STEPS), |file| steps::write(&self.record, file))?;
            folder::replace(&out.join(folder::REPORT), html::page(self, &charts)?.as_bytes())?;
            pictures.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
