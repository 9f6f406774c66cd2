//! The lines of a journal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Plan, Purpose};
use crate::machine::Machine;
use crate::protocol::patch::Patch;
use crate::protocol::proof;
use crate::protocol::quality::HeldOut;
use crate::protocol::trial::Device;
use crate::space::Config;
use crate::trial::Outcome;
use crate::trial::timeline::Timeline;
use crate::workload::sources::Checksums;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Environment(Box<Environment>),
    /// The plan, at first and after each change. A change of anything but its folders reopens the search.
    Spec(Box<Plan>),
    Trial(Box<Trial>),
    SearchEnded {
        ending: Ending,
        space_size: f64,
        elapsed_s: f64,
    },
    /// The `confirm` trials that follow are about these.
    Finalists(Finalists),
    /// A probe of a script's validation. The first has the script's own settings.
    Validation {
        outcome: Box<Outcome>,
        elapsed_s: f64,
        /// A winner's changes to the baseline, if it ran under them.
        #[serde(default, skip_serializing_if = "Config::is_empty")]
        changes: Config,
    },
    /// A sweep has spent its time for diagnosis on the winners so far.
    Diagnosed {
        elapsed_s: f64,
    },
    /// The command has stopped, some time after its latest event: a trial was dropped, or it was interrupted.
    Stopped {
        elapsed_s: f64,
    },
    /// The journal is of `diagnose`, and holds no search until a later plan takes it up.
    DiagnosisOnly,
    Run(Box<Run>),
    Original(Box<Original>),
    Patched(Box<Patched>),
    Quality(Box<QualityPlan>),
}

impl Event {
    pub fn outcome_mut(&mut self) -> Option<&mut Outcome> {
        match self {
            Self::Trial(trial) => Some(&mut trial.outcome),
            Self::Validation { outcome, .. } => Some(outcome),
            Self::Original(original) => Some(&mut original.outcome),
            Self::Patched(patched) => patched.outcome.as_deref_mut(),
            _ => None,
        }
    }

    /// The sweep's time, in the events that may follow a finished sweep.
    pub fn elapsed_s_mut(&mut self) -> Option<&mut f64> {
        match self {
            Self::Trial(trial) => Some(&mut trial.elapsed_s),
            Self::Original(original) => Some(&mut original.elapsed_s),
            Self::Patched(patched) => Some(&mut patched.elapsed_s),
            _ => None,
        }
    }
}

/// Where the trials ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    pub autotune_version: String,
    pub machine: Machine,
    pub device: Device,
    /// What kept the user's files safe.
    pub protection: Option<String>,
    /// A checksum of each script or table that the workload names.
    pub sources: Checksums,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Counts from 0.
    pub id: usize,
    #[serde(flatten)]
    pub purpose: Purpose,
    pub config: Config,
    /// The sweep's running time when the trial ended, over all the times that it was resumed.
    pub elapsed_s: f64,
    pub outcome: Outcome,
}

/// Why a search stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// Every point was tried.
    Complete,
    /// The strategy expects no gain from what is left.
    NoGainLeft,
    Trials,
    Budget,
    /// With no limit from the user, further trials would take longer than they could save the job.
    CannotPay,
}

/// What is measured again, in rounds of one run each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finalists {
    pub baseline: Config,
    pub same_recipe: Config,
    pub best: Config,
}

/// A winner as a command and a patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patched {
    pub config: Config,
    #[serde(rename = "proposal")]
    pub patch: Patch,
    /// The patched side of the proof, if that was run.
    pub outcome: Option<Box<Outcome>>,
    pub elapsed_s: f64,
    /// `None` for a patch that an earlier release wrote, which has had no proof.
    #[serde(default)]
    pub attempt: Option<Attempt>,
}

/// One try at proving a finalist's patch. A later try may have fewer of the finalist's changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub finalist: Config,
    /// The options for the validation loaders.
    pub validation: Config,
    /// The knobs that are written into the source, although the script has an option for them.
    pub in_source: Vec<String>,
    /// No patch can carry the changes, so `autotune run` applies them.
    pub through_run: bool,
    /// The sides train for longer, since memory has grown in an earlier attempt.
    #[serde(default)]
    pub is_long: bool,
    /// Why each of these knobs is not in a patch.
    pub left_out: BTreeMap<String, String>,
}

/// The side of a finalist's proof that runs the script as it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub finalist: Config,
    pub plan: proof::SidePlan,
    pub outcome: Outcome,
    pub elapsed_s: f64,
}

/// What `verify --quality` trains. Runs compare only within one plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QualityPlan {
    pub candidates: Vec<Config>,
    /// The baseline trains for at most this long, and the others on as many samples.
    pub baseline_s: Option<f64>,
    pub held_out: Option<HeldOut>,
    /// An earlier plan has shown whether the script has a validation loss.
    pub has_switched: bool,
    /// The runs of this plan are the trials from this index on.
    pub first_trial: usize,
}

/// The user's real training, as `autotune run` saw it. It counts steps in place of samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub config: Config,
    pub exit_code: u8,
    pub timeline: Timeline,
}
