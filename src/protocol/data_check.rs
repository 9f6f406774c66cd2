//! What the harness finds out about a script's data set: whether other workers would give the model
//! the same data. `analysis::workers` decides what follows from it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataCheck {
    pub hazards: Vec<Hazard>,
    /// The paths of the state that the data set changes by itself.
    pub changed_by_reading: Vec<String>,
    /// For a cache that holds only a part of the data, the share of a later epoch's reads that it serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_hits: Option<f64>,
    /// The script has code that may change the data set within an epoch, though it was not seen to.
    pub may_change_later: bool,
    /// The epochs that started after the first while the state was watched.
    pub epochs: u64,
    /// Most of those had another data set object than the epoch before.
    pub replaces_dataset: bool,
    pub script_ended: bool,
    /// The script failed while it was being hurried on.
    pub crashed: bool,
    /// No later message will say more.
    pub done: bool,
    /// What the check added to the trial before its first step.
    pub before_start_s: f64,
    /// What it added after the timing. `autotune` fills this in.
    pub took_s: f64,
}

/// How a setting's workers differ from the script's own, which decides what the worker guard must do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerChange {
    /// The training loader gets workers, and had none.
    pub starts: bool,
    /// The loader's workers become persistent.
    pub persists: bool,
    /// See [`DataCheck::may_change_later`].
    pub data_may_change: bool,
}

/// One way in which a data set behaves differently in workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hazard {
    pub kind: HazardKind,
    /// The path of the object, such as `dataset.epoch`. For [`HazardKind::Unreadable`], the error.
    pub state: Option<String>,
    /// `file:line` at which the data set uses it.
    pub site: Option<String>,
    /// `file:line` at which the script changes it, or for [`HazardKind::LostWrites`] reads it.
    pub changed_at: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HazardKind {
    ChangesBetweenSteps,
    ChangesBetweenEpochs,
    /// No second epoch was reached, so a change between epochs is not ruled out.
    EpochsUnseen,
    /// The script reads the loader again during an epoch, which rewinds persistent workers.
    TwoIterators,
    /// Loading writes state that the script reads, and a worker would write only to its own copy.
    LostWrites,
    /// A generator or a counter starts from the same state in each worker.
    RepeatsInWorkers,
    /// The state differs between workers, but is the same whenever they start.
    RepeatsInEpochs,
    /// `worker_init_fn` gives a global generator the same seed in each worker.
    SeedRepeatsInWorkers,
    SeedRepeatsInEpochs,
    FilePosition,
    Connection,
    /// A worker that is not forked imports the script anew, and gets other state or samples than the training
    /// process.
    DiffersWhenSpawned,
    /// No worker can be spawned: the script has no `__main__` guard, or its data set cannot be pickled. `state`
    /// says why.
    CannotSpawn,
    /// Samples are kept in the memory of the process that read them.
    Cache,
    /// The data set caches its samples together with their random augmentation.
    CachedRandomness,
    /// An `IterableDataset` caches its samples, which a trial cannot pick.
    StreamCache,
    /// Samples are kept in files or shared memory, where every process finds them.
    SharedCache,
    /// No samples could be read in a worker.
    Unreadable,
}

impl Hazard {
    pub fn of_kind(kind: HazardKind) -> Self {
        Self { kind, state: None, site: None, changed_at: None }
    }
}

/// Who finds the samples in a cache that the data set fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    Private,
    Shared,
}

impl HazardKind {
    /// The kind of cache, if this hazard is one that a trial can fill before it is timed.
    pub fn cache(self) -> Option<Cache> {
        match self {
            Self::Cache | Self::CachedRandomness => Some(Cache::Private),
            Self::SharedCache => Some(Cache::Shared),
            _ => None,
        }
    }

    pub fn is_cache(self) -> bool {
        self.cache().is_some() || self == Self::StreamCache
    }
}
