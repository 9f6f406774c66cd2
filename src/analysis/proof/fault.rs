//! The ways in which a patch can fail the proof.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// There is nothing to compare with.
    NoOriginal,
    Crash,
    /// This knob does not have the value that was written for it.
    Setting(String),
    /// This fix's guard has turned it off during the job.
    Guard(String),
    Recipe,
    Data,
    Arithmetic,
    /// This knob's value has not passed the check of its rounding.
    Rounding(String),
    /// It does not fit, perhaps only once its growth is carried on to the job's end.
    Memory {
        grows: bool,
    },
    NoGain,
}

impl FaultKind {
    pub fn because(self, why: impl Into<String>) -> Fault {
        Fault { kind: self, why: why.into().trim_end_matches(['.', '?']).to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// A clause that can follow "since".
    pub why: String,
}
