//! Tunes real scripts through the `autotune` command.

mod applying;
mod attaching;
mod blocks;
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
mod harmless;
mod loops;
mod moving;
mod notebooks;
mod project;
mod publishing;
mod quality;
mod ranks;
mod released;
mod released_patch;
mod secrets;
mod signals;
mod sources;
mod tuned;
