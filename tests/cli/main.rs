//! The `autotune` command, as a user runs it.

mod compare;
mod diagnose;
mod doctor;
mod faults;
#[path = "../features/mod.rs"]
mod features;
mod placed;
mod project;
mod replay;
mod reports;
mod slots;
mod slurm;
#[cfg(feature = "native")]
mod training;
mod verify;
mod workers;
