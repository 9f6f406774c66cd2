//! The space that is searched when the user lists no knobs.

use crate::machine::Machine;
use crate::runner::Survey;
use crate::space::Config;
use crate::space::knob::{self, Knob, Situation};
use crate::spec::KnobSpec;
use crate::trial::Outcome;

/// Every knob that the workload reports, each with its current value first.
pub fn knobs(survey: &Survey, machine: &Machine, given: &Config, native: bool) -> Vec<KnobSpec> {
    let ranks = survey.baseline.as_ref().map_or(1, Outcome::rank_count);
    let samples = survey.baseline.as_ref().and_then(|outcome| outcome.loader()?.samples_per_epoch);
    let with_values = |row: &Knob| {
        let current = given.get(row.name).or(survey.current.get(row.name))?;
        let situation = Situation {
            current,
            cores_per_rank: (machine.cores as u64 / ranks).max(1) as i64,
            samples_per_rank: samples.map(|samples| samples / ranks),
            cuda: survey.device.id.is_cuda(),
            is_before_ampere: survey.device.is_before_ampere(),
            native,
        };
        let values = std::iter::once(current.clone()).chain((row.candidates)(&situation)).collect();
        Some(KnobSpec::new(row.name, values, false))
    };
    knob::TABLE.iter().filter(|row| row.is_settable(native)).filter_map(with_values).collect()
}
