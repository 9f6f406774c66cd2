//! A Unix other than Linux: no mounts and no Landlock, so files are protected by redirection.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Mounts;

/// Nothing is ever mounted with these.
pub mod mount_flags {
    use libc::c_ulong;

    pub const MS_BIND: c_ulong = 0;
    pub const MS_MOVE: c_ulong = 0;
    pub const MS_NODEV: c_ulong = 0;
    pub const MS_NOEXEC: c_ulong = 0;
    pub const MS_NOSUID: c_ulong = 0;
    pub const MS_RDONLY: c_ulong = 0;
    pub const MS_REC: c_ulong = 0;
    pub const MS_REMOUNT: c_ulong = 0;
}

pub fn mount_before(_: &mut Command, _: &Mounts, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn has_landlock() -> bool {
    false
}

pub fn landlock_before(_: &mut Command, _: &[PathBuf]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn prefer_for_oom_kill(_: &mut Command) {}

pub fn keep_to_cores(_: &mut Command, _: &[usize]) {}

pub fn allowed_cores() -> Option<Vec<usize>> {
    None
}

pub fn die_with_parent(_: &mut Command) {}

pub fn further_signals() -> impl Iterator<Item = libc::c_int> {
    std::iter::empty()
}
