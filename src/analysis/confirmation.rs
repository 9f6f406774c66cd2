//! Reads the confirmation rounds, in each of which the baseline and the open finalists run once.

use std::collections::BTreeMap;

use crate::journal::{Record, Trial};
use crate::space::Config;
use crate::stats::mean;
use crate::stats::paired::{self, Standing};
use crate::trial::Outcome;

/// The confirmation runs of the current finalists.
pub struct Confirmation<'a> {
    record: &'a Record,
}

impl<'a> Confirmation<'a> {
    pub fn new(record: &'a Record) -> Self {
        Self { record }
    }

    /// The runs of `config` by round.
    pub fn runs(&self, config: &Config) -> BTreeMap<usize, &'a Outcome> {
        self.trials(config).filter_map(|trial| Some((trial.purpose.round()?, &trial.outcome))).collect()
    }

    pub fn mean_rate(&self, config: &Config) -> Option<f64> {
        mean(&self.runs(config).values().filter_map(|run| Some(run.rate?.per_s)).collect::<Vec<_>>())
    }

    /// The first run of `config` that failed. One is enough not to recommend it.
    pub fn failure(&self, config: &Config) -> Option<&'a Outcome> {
        self.trials(config).map(|trial| &trial.outcome).find(|run| run.status.has_failed())
    }

    /// The candidate's rate over the baseline's, in each round that ran both on one node.
    pub fn ratios(&self, candidate: &Config) -> Vec<f64> {
        let baseline = self.runs(&self.record.plan.baseline);
        let ratio = |(round, run): (usize, &Outcome)| {
            let other = baseline.get(&round).filter(|other| other.node == run.node)?;
            Some(run.rate?.per_s / other.rate?.per_s)
        };
        self.runs(candidate).into_iter().filter_map(ratio).collect()
    }

    pub fn standing(&self, candidate: &Config) -> Standing {
        if self.failure(candidate).is_some() {
            return Standing { speedup: None, settled: true };
        }
        paired::judge(&self.ratios(candidate))
    }

    fn trials(&self, config: &Config) -> impl Iterator<Item = &'a Trial> {
        let since = self.record.finalists.as_ref().map_or(self.record.trials.len(), |(_, since)| *since);
        let trials = self.record.trials[since..].iter().map(|trial| &**trial);
        trials.filter(move |trial| trial.purpose.checks_winner() && trial.config == *config)
    }
}
