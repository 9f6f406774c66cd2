//! What a trial is for, and the fields in which a journal stores that.

use serde::{Deserialize, Serialize};

use crate::protocol::trial::Probe;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub enum Purpose {
    /// Measures the user's own settings: at the start, and now and then so that drift shows.
    Baseline,
    /// Measures a configuration for the first time.
    Search,
    /// Measures a configuration again, to settle a close call.
    Repeat,
    /// Measures one part of the job.
    Probe(Probe),
    /// Measures a finalist or the baseline afresh. The runs of one round are compared with each other.
    Confirm { round: usize },
    /// Runs the original script or its patch, for the proof.
    Proof,
    /// Trains a winner at length, for `autotune verify`.
    Verify,
    /// Trains for real with this seed, for `autotune verify --quality`.
    Quality { seed: u64 },
}

impl Purpose {
    /// The word in the journal, in `trials.csv` and in the progress.
    pub fn phase(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Search => "search",
            Self::Repeat | Self::Probe(_) => "probe",
            Self::Confirm { .. } | Self::Proof => "confirm",
            Self::Verify => "verify",
            Self::Quality { .. } => "quality",
        }
    }

    pub fn probe(self) -> Option<Probe> {
        if let Self::Probe(probe) = self { Some(probe) } else { None }
    }

    pub fn round(self) -> Option<usize> {
        if let Self::Confirm { round } = self { Some(round) } else { None }
    }

    pub fn seed(self) -> Option<u64> {
        if let Self::Quality { seed } = self { Some(seed) } else { None }
    }

    /// Whether the trial is one of `verify`, which comes after the sweep.
    pub fn is_long(self) -> bool {
        matches!(self, Self::Verify | Self::Quality { .. })
    }

    /// Whether the trial's rate goes into the ranking.
    pub fn is_ranked(self) -> bool {
        matches!(self, Self::Baseline | Self::Search | Self::Repeat)
    }

    /// Whether the trial checks a winner, and so needs the machine to itself.
    pub fn checks_winner(self) -> bool {
        matches!(self, Self::Confirm { .. } | Self::Proof)
    }

    /// Whether the trial is a burst of the whole job that ran whatever its earlier rate was. A repeat is not.
    pub fn is_comparable(self) -> bool {
        !matches!(self, Self::Repeat | Self::Probe(_)) && !self.is_long()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    phase: String,
    probe: Option<Probe>,
    round: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
}

impl From<Purpose> for Stored {
    fn from(purpose: Purpose) -> Self {
        Self {
            phase: purpose.phase().to_owned(),
            probe: purpose.probe(),
            round: purpose.round(),
            seed: purpose.seed(),
        }
    }
}

impl TryFrom<Stored> for Purpose {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        Ok(match stored.phase.as_str() {
            "baseline" => Self::Baseline,
            "search" => Self::Search,
            "probe" => stored.probe.map_or(Self::Repeat, Self::Probe),
            "confirm" => stored.round.map_or(Self::Proof, |round| Self::Confirm { round }),
            "verify" => Self::Verify,
            "quality" => Self::Quality { seed: stored.seed.unwrap_or(0) },
            other => return Err(format!("unknown phase {other:?}")),
        })
    }
}
