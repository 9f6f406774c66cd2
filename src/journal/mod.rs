//! The append-only record of a sweep, from which every output follows.

pub mod columns;
mod event;
mod file;
pub mod folder;
mod location;
mod masking;
mod plan;
mod purpose;
mod record;
pub mod staleness;
#[cfg(test)]
mod tests;
mod upgrade;

pub use event::{Attempt, Ending, Environment, Event, Finalists, Original, Patched, QualityPlan, Run, Trial};
pub use file::{Journal, read};
pub use location::{Doubt, resolved};
pub use masking::MaskedLevels;
pub use plan::{Limits, MemoryLimit, Plan, RunLength, Search};
pub use purpose::Purpose;
pub use record::Record;
