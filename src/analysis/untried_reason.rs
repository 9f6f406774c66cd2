//! Why a knob value had no trial.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Budget,
    Trials,
    Unfinished,
    NoGainExpected,
    /// A trial that needed no more memory ran out of it.
    Memory,
    ChangesData,
    JobTooShort,
    SamplesUnknown,
    /// The value has an effect only beside values that fail or are ruled out.
    NoEffect,
}
