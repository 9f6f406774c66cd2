//! Decides from a script's data check which settings of the workers give the model the same data.

use crate::journal::Record;
use crate::protocol::data_check::{Cache, DataCheck, Hazard, HazardKind, WorkerChange};
use crate::space::{Config, Value, knob};
use crate::trial::Outcome;

/// Where a loader's samples are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workers {
    None,
    /// The workers are started anew for each epoch.
    Restarting(i64),
    Persistent(i64),
}

impl Workers {
    pub fn new(count: i64, persistent: bool) -> Self {
        match count {
            ..=0 => Self::None,
            _ if persistent => Self::Persistent(count),
            _ => Self::Restarting(count),
        }
    }

    pub fn of_config(config: &Config) -> Self {
        let count = config.get(knob::NUM_WORKERS).and_then(Value::as_int).unwrap_or(0);
        Self::new(count, config.get(knob::PERSISTENT_WORKERS) == Some(&Value::Bool(true)))
    }

    /// A trial's workers as they were read back, which also covers a script's own flags.
    pub fn of(outcome: &Outcome) -> Self {
        outcome.ready.as_ref().map_or(Self::None, |ready| Self::of_config(&ready.effective))
    }

    /// How the workers change from the script's own settings to `config`.
    pub fn change(record: &Record, config: &Config) -> WorkerChange {
        let mut ran = record.trials.iter().filter(|trial| trial.outcome.ready.is_some());
        let Some(first) = ran.clone().find_map(|trial| trial.outcome.ready.as_ref()) else {
            return WorkerChange::default();
        };
        let own = Self::of_config(&first.effective);
        let mut expected = first.effective.clone();
        expected.extend(record.plan.to_apply(config));
        let trial = ran.find(|trial| trial.config == *config);
        let tuned = trial.map_or(Self::of_config(&expected), |trial| Self::of(&trial.outcome));
        WorkerChange {
            starts: own == Self::None && tuned != Self::None,
            persists: tuned.is_persistent() && !own.is_persistent(),
            data_may_change: record.data_check().is_none_or(|check| check.may_change_later),
        }
    }

    pub fn count(self) -> i64 {
        match self {
            Self::None => 0,
            Self::Restarting(count) | Self::Persistent(count) => count,
        }
    }

    pub fn is_persistent(self) -> bool {
        matches!(self, Self::Persistent(_))
    }

    fn is_restarting(self) -> bool {
        matches!(self, Self::Restarting(_))
    }

    /// Whether this change of workers leaves the data as it is, on a data set with this hazard.
    pub fn may_become(self, other: Self, hazard: HazardKind) -> bool {
        use HazardKind::*;
        let same_kind = std::mem::discriminant(&self) == std::mem::discriminant(&other);
        match hazard {
            SharedCache => true,
            LostWrites => (self == Self::None) == (other == Self::None),
            ChangesBetweenEpochs | EpochsUnseen | TwoIterators => {
                self.is_persistent() == other.is_persistent()
            }
            // Persistent workers start again too, whenever the script builds its loader anew.
            RepeatsInEpochs | SeedRepeatsInEpochs => same_kind,
            // Any other change would keep more copies of the data set in memory.
            Cache => self == other || other.is_restarting(),
            ChangesBetweenSteps | CachedRandomness | StreamCache | DiffersWhenSpawned => same_kind,
            RepeatsInWorkers | SeedRepeatsInWorkers | FilePosition | Connection | Unreadable
            | CannotSpawn => self == other,
        }
    }

    /// The hazard that rules this change out.
    pub fn obstacle(self, other: Self, check: &DataCheck) -> Option<&Hazard> {
        check.hazards.iter().find(|hazard| !self.may_become(other, hazard.kind))
    }

    /// The hazard that rules out one more worker, persistent or not.
    pub fn obstacle_to_more(self, check: &DataCheck) -> Option<&Hazard> {
        let more = |persistent| self.obstacle(Self::new(self.count() + 1, persistent), check);
        more(false).filter(|_| more(true).is_some())
    }

    /// The cache that a job with these workers reads from after its first epoch.
    pub fn lasting_cache(self, check: &DataCheck) -> Option<Cache> {
        let cache = check.hazards.iter().find_map(|hazard| hazard.kind.cache())?;
        (cache == Cache::Shared || !self.is_restarting()).then_some(cache)
    }
}

#[cfg(test)]
mod tests {
    use super::Workers::{None, Persistent, Restarting};
    use super::*;

    #[test]
    fn each_hazard_allows_only_the_changes_that_keep_the_data() {
        use HazardKind::*;
        let others = [None, Restarting(2), Restarting(4), Persistent(2), Persistent(4)];
        for (hazard, from, allowed) in [
            (ChangesBetweenSteps, None, "x...."),
            (ChangesBetweenSteps, Restarting(2), ".xx.."),
            (ChangesBetweenEpochs, None, "xxx.."),
            (ChangesBetweenEpochs, Persistent(2), "...xx"),
            (EpochsUnseen, Restarting(2), "xxx.."),
            (RepeatsInWorkers, None, "x...."),
            (RepeatsInWorkers, Restarting(2), ".x..."),
            (RepeatsInEpochs, None, "x...."),
            (SeedRepeatsInEpochs, Restarting(2), ".xx.."),
            (TwoIterators, None, "xxx.."),
            (LostWrites, None, "x...."),
            (LostWrites, Restarting(2), ".xxxx"),
            (FilePosition, None, "x...."),
            (Unreadable, None, "x...."),
            (DiffersWhenSpawned, None, "x...."),
            (DiffersWhenSpawned, Restarting(2), ".xx.."),
            (CannotSpawn, None, "x...."),
            (Cache, None, "xxx.."),
            (Cache, Restarting(2), ".xx.."),
            (SharedCache, None, "xxxxx"),
        ] {
            let mark = |other: &Workers| if from.may_become(*other, hazard) { 'x' } else { '.' };
            assert_eq!(others.iter().map(mark).collect::<String>(), allowed, "{hazard:?} from {from:?}");
        }
    }
}
