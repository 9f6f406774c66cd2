//! Decides what `verify --quality` trains, and whether its choice has a proven patch.

use std::path::Path;

use anyhow::Result;

use super::results;
use crate::analysis::patch::PatchSummary;
use crate::analysis::proof::{Proof, Standing};
use crate::analysis::{Standings, Summary};
use crate::error::bad_input;
use crate::journal::Record;
use crate::space::Config;

/// Empty if nothing that the sweep has found can change what the model learns.
pub fn candidates(record: &Record, out: &Path) -> Result<Vec<Config>> {
    if !record.plan.workload.is_script() {
        return Err(bad_input!(
            "{} holds no script, and so no job whose learning could be judged; `verify --quality` takes the results \
             of `tune`, or of a sweep file with `command`",
            out.display()
        ));
    } else if record.diagnosis_only {
        return Err(bad_input!(
            "{} holds a diagnosis, which has no candidates; run `autotune tune` first",
            out.display()
        ));
    }
    let standings = Standings::new(record);
    if record.ended.is_none() || standings.baseline().and_then(|entry| entry.rate()).is_none() {
        return Err(results::unfinished(out));
    }
    Ok(Summary::new(record, &standings).quality_candidates(record, &standings))
}

/// The quickest candidate that was as good, unless its patch has passed the proof.
pub fn unproven_choice(record: &Record) -> Option<Config> {
    let standings = Standings::new(record);
    let winner = Summary::new(record, &standings).quickest_as_good?;
    let is_proven = PatchSummary::of(record, &standings, &winner).is_some_and(|patch| patch.gain.is_some());
    (!is_proven).then_some(winner.setting.config)
}

pub fn require_proof(record: &Record) -> Result<()> {
    let Some(config) = unproven_choice(record) else { return Ok(()) };
    let why = match Proof::of(record, &Standings::new(record), &config) {
        Some(Proof { standing: Standing::Failed(fault), .. }) => Some(fault.why),
        proof => proof.and_then(|proof| proof.attempt.left_out.values().next().cloned()),
    };
    Err(bad_input!(
        "the patch of the candidate that learns as well has failed its proof, since {}. No file was touched. Leave out \
         --allow-recipe-change to keep the recipe",
        why.as_deref().unwrap_or("it could not be run")
    ))
}
