//! Tunes real scripts through the `autotune` command.

mod attaching;
mod cards;
mod diagnosing;
mod disks;
mod ending;
mod enduring;
#[path = "../features/mod.rs"]
mod features;
mod files;
mod findings;
mod gpu;
mod project;
mod ranks;
mod released;
mod sources;
