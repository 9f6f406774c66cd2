//! What is handed over for a winner: the command, the patch, and whether they are proven.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Standings;
use super::proof::{Gain, Proof, Standing};
use super::verdict::Winner;
use crate::journal::{Record, folder};
use crate::protocol::patch::EditedFile;
use crate::space::Config;
use crate::workload::{Script, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Proven,
    Unproven,
}

/// How to keep a winner.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PatchSummary {
    /// It starts with `env` if the sweep sets variables.
    pub command: Vec<String>,
    /// The patch's name in the results folder, if any file changes.
    #[serde(rename = "patch")]
    pub file: Option<&'static str>,
    pub status: Status,
    /// In the proof.
    pub samples_per_s: Option<f64>,
    /// The knobs that won the trials and are in no patch.
    pub left_out: Vec<String>,
    pub left_out_because: BTreeMap<String, String>,
    pub unproven_because: Option<String>,
    #[serde(skip)]
    pub files: Vec<EditedFile>,
    /// The options for the validation loaders.
    #[serde(skip)]
    pub validation: Config,
    /// The command is `autotune run`.
    #[serde(skip)]
    pub through_run: bool,
    #[serde(skip)]
    pub gain: Option<Gain>,
    /// False if the command and the patch must not be used.
    #[serde(skip)]
    pub is_offered: bool,
}

impl PatchSummary {
    /// `None` for a winner that needs no change, or for which nothing has passed the proof.
    pub fn of(record: &Record, standings: &Standings, winner: &Winner) -> Option<Self> {
        let (Workload::Script(script), config) = (&record.plan.workload, &winner.setting.config) else {
            return None;
        };
        let patched = record.patched(config)?;
        let proof =
            patched.attempt.as_ref().and_then(|attempt| Proof::of(record, standings, &attempt.finalist));
        let attempt = proof.as_ref().map(|proof| proof.attempt);
        let unproven_because = match proof.as_ref().map(|proof| &proof.standing) {
            Some(Standing::Passed(_)) => None,
            Some(Standing::NotRun) if winner.changes_recipe => Some("only its trials have run"),
            Some(_) => return None,
            None => Some("version 0.1.0 wrote it, and did not compare it with the original"),
        };
        // Another recipe is taken only on request, and then also without a proof.
        let is_offered = attempt.is_some();
        let through_run = attempt.is_some_and(|attempt| attempt.through_run);
        let command = match is_offered {
            true if through_run => run_command(record, winner),
            true => {
                words(Script { command: patched.patch.command.clone(), ..script.clone() }.filled(config).0)
            }
            false => words(script.filled(config).0),
        };
        let files = if is_offered { patched.patch.files.clone() } else { Vec::new() };
        let left_out_because =
            attempt.map_or(&patched.patch.left_out, |attempt| &attempt.left_out).clone();
        let gain = proof.as_ref().and_then(Proof::gain).cloned();
        Some(Self {
            command,
            file: (!files.is_empty()).then_some(folder::PATCH),
            status: if gain.is_some() { Status::Proven } else { Status::Unproven },
            samples_per_s: gain.as_ref().map(|gain| gain.per_s),
            left_out: left_out_because.keys().cloned().collect(),
            left_out_because,
            unproven_because: unproven_because.map(str::to_owned),
            files,
            validation: attempt.map(|attempt| attempt.validation.clone()).unwrap_or_default(),
            through_run,
            gain,
            is_offered,
        })
    }
}

fn run_command(record: &Record, winner: &Winner) -> Vec<String> {
    let results = record.plan.results_folder.iter().map(|folder| folder.display().to_string());
    let option = winner.changes_recipe.then(|| "--allow-recipe-change".to_owned());
    ["autotune", "run"].map(String::from).into_iter().chain(results).chain(option).collect()
}

fn words(mut script: Script) -> Vec<String> {
    // Python itself cannot run a notebook.
    if let Some(notebook) = script.notebook().map(|file| file.display().to_string()) {
        script.command = vec!["jupyter".to_owned(), "execute".to_owned(), notebook];
    }
    let env = (!script.env.is_empty()).then(|| "env".to_owned());
    let variables = script.env.iter().map(|(name, value)| format!("{name}={value}"));
    env.into_iter().chain(variables).chain(script.command).collect()
}
