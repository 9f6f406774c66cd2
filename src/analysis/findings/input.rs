//! The facts from which the rules about the job make their findings.

use crate::analysis::{Entry, Standings};
use crate::journal::Record;
use crate::protocol::inspection::{Inspection, Loading};
use crate::space::{Config, Value, knob};
use crate::trial::Outcome;

pub struct FindingInput<'a> {
    pub record: &'a Record,
    pub standings: &'a Standings,
    /// The winners that differ from the baseline.
    pub recommended: Vec<&'a Entry>,
    pub inspection: Inspection,
}

impl<'a> FindingInput<'a> {
    pub fn new(record: &'a Record, standings: &'a Standings, winners: &[&Config]) -> Self {
        let changed = winners.iter().filter(|&&config| *config != record.plan.baseline);
        let recommended = changed.filter_map(|config| standings.of_config(config));
        let inspection = record.trials.iter().rev().find_map(|trial| trial.outcome.inspection.as_deref());
        Self {
            record,
            standings,
            recommended: recommended.collect(),
            inspection: inspection.cloned().unwrap_or_default(),
        }
    }

    pub fn baseline(&self) -> Option<&'a Outcome> {
        self.standings.baseline().map(Entry::outcome)
    }

    /// What the user runs now, and then what they are told to run.
    pub fn in_use(&self) -> impl Iterator<Item = &'a Entry> + '_ {
        self.standings.baseline().into_iter().chain(self.recommended.iter().copied())
    }

    pub fn loading(&self) -> Option<&Loading> {
        self.inspection.loading.as_ref()
    }

    pub fn subject(&self, entry: &Entry) -> String {
        super::subject(self.record, &entry.trial.config)
    }
}

/// A knob's value in a trial, whether or not the sweep varies it.
pub fn setting<'a>(entry: &'a Entry, name: &str) -> Option<&'a Value> {
    entry.trial.config.get(name).or_else(|| entry.outcome().ready.as_ref()?.effective.get(name))
}

pub fn workers(entry: &Entry) -> i64 {
    setting(entry, knob::NUM_WORKERS).and_then(Value::as_int).unwrap_or(0)
}

/// Whether a knob is true, or names a mode.
pub fn is_on(entry: &Entry, name: &str) -> bool {
    setting(entry, name).is_some_and(|value| *value != Value::Bool(false))
}
