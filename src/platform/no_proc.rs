//! Stands in for `proc.rs` on a system with no `/proc`, where nothing can be read.

use super::{Invocation, ProcessMemory, ProportionalMemory};

pub fn cpu_name() -> Option<String> {
    None
}

pub fn online_cores() -> Option<usize> {
    None
}

pub fn memory_stall_us() -> Option<u64> {
    None
}

pub fn swapped_pages() -> Option<u64> {
    None
}

pub fn children(_: u32) -> Vec<u32> {
    Vec::new()
}

pub fn process_ticks(_: u32) -> Option<u64> {
    None
}

pub fn main_thread_ticks(_: u32) -> Option<u64> {
    None
}

pub fn main_thread_awake_ns(_: u32) -> Option<u64> {
    None
}

pub fn reset_peak_memory(_: u32) {}

pub fn memory(_: u32) -> Option<ProcessMemory> {
    None
}

pub fn proportional_memory(_: u32) -> Option<ProportionalMemory> {
    None
}

pub fn processes_using(_: u32, _: &str) -> Vec<Invocation> {
    Vec::new()
}

pub fn shared_mappings(_: &std::path::Path) -> std::collections::BTreeSet<std::path::PathBuf> {
    std::collections::BTreeSet::new()
}
