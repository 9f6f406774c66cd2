//! Linux's own system calls, most of which confine a new process: a mount namespace, or Landlock.
//!
//! Those run between fork and exec, where nothing may be allocated.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus,
};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::chdir;
use rustix::thread::{
    CapabilitySet, CapabilitySets, CpuSet, UnshareFlags, configure_capability_in_ambient_set,
    set_capabilities, unshare_unsafe,
};

use super::Mounts;

pub mod mount_flags {
    pub use libc::{MS_BIND, MS_MOVE, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT};
}

/// These capabilities count inside the user namespace only, and let each fork mount overlays of its own.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SYS_ADMIN);

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Makes `command` run in `folder` with the plan's mounts.
pub fn mount_before(command: &mut Command, plan: &Mounts, folder: &Path) -> io::Result<()> {
    let mut mounts = Vec::new();
    for mount in &plan.mounts {
        mounts.push((
            c_path(&mount.source)?,
            c_path(&mount.target)?,
            MountFlags::from_bits_retain(mount.flags as u32),
            CString::new(mount.options.as_str())?,
            mount.harmless_errors.clone(),
        ));
    }
    let (scratch, folder) = (c_path(&plan.scratch)?, c_path(folder)?);
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let identity = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", format!("{user} {user} 1")),
        (c"/proc/self/gid_map", format!("{group} {group} 1")),
    ];
    let enter = move || {
        // SAFETY: neither flag unshares the table of file descriptors.
        let unshare = |flags| unsafe { unshare_unsafe(flags) };
        // Root needs no user namespace, and would lose access to other users' files in one.
        if unshare(UnshareFlags::NEWNS).is_err() {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            for (file, line) in &identity {
                write_setting(file, line.as_bytes())?;
            }
            keep_capabilities()?;
        }
        mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
        chdir(scratch.as_c_str())?;
        for (source, target, flags, options, harmless_errors) in &mounts {
            match mount(source.as_c_str(), target.as_c_str(), c"overlay", *flags, options.as_c_str()) {
                Err(error) if harmless_errors.contains(&error.raw_os_error()) => {}
                result => result?,
            }
        }
        Ok(chdir(folder.as_c_str())?)
    };
    // SAFETY: `enter` only makes system calls.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

fn write_setting(file: &CStr, value: &[u8]) -> io::Result<()> {
    let file = rustix::fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, value)?;
    Ok(())
}

/// Makes the capabilities ambient, so that they survive `exec`.
fn keep_capabilities() -> io::Result<()> {
    set_capabilities(
        None,
        CapabilitySets { effective: CAPABILITIES, permitted: CAPABILITIES, inheritable: CAPABILITIES },
    )?;
    for capability in CAPABILITIES {
        configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

/// Rules that deny all writing. Landlock's version 1 forbids every move from one folder to another, so
/// version 2 is required. Truncating is denied too where the kernel has version 3.
fn deny_writing() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_write(ABI::V3))?
        .create()
}

pub fn has_landlock() -> bool {
    deny_writing().is_ok()
}

/// Denies `command` all writing outside `writable`. Reading and ioctl stay allowed.
pub fn landlock_before(command: &mut Command, writable: &[PathBuf]) -> io::Result<()> {
    let mut rules = deny_writing().map_err(io::Error::other)?;
    for path in writable.iter().filter(|path| path.is_dir()) {
        let folder = PathFd::new(path).map_err(io::Error::other)?;
        rules = rules
            .add_rule(PathBeneath::new(folder, AccessFs::from_write(ABI::V3)))
            .map_err(io::Error::other)?;
    }
    // Each child takes the rules from its own copy of this memory.
    let mut rules = Some(rules);
    let restrict = move || match rules.take().map(RulesetCreated::restrict_self) {
        Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => Ok(()),
        Some(Err(_)) => Err(io::Error::last_os_error()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    };
    // SAFETY: the rules are built already, so `restrict` only makes system calls.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}

/// Makes the kernel kill `command` and its children first when memory runs out, before the user's other
/// programs.
pub fn prefer_for_oom_kill(command: &mut Command) {
    let raise_score = || {
        // A sandbox may refuse this, and the trial is still worth running.
        let _ = write_setting(c"/proc/self/oom_score_adj", b"1000");
        Ok(())
    };
    // SAFETY: `raise_score` only makes system calls.
    unsafe { command.pre_exec(raise_score) };
}

/// Confines `command` and its children to these cores.
pub fn keep_to_cores(command: &mut Command, cores: &[usize]) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(rustix::thread::sched_setaffinity(None, &set)?)) };
}

/// The numbers of the cores that this process may run on.
pub fn allowed_cores() -> Option<Vec<usize>> {
    let allowed = rustix::thread::sched_getaffinity(None).ok()?;
    Some((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

/// Has the kernel kill `command` when the thread that starts it ends, however that comes about.
pub fn die_with_parent(command: &mut Command) {
    let request = || {
        // A sandbox may refuse this, and the command is still worth running.
        let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        Ok(())
    };
    // SAFETY: `request` makes one system call.
    unsafe { command.pre_exec(request) };
}

/// The signals that not every Unix has.
pub fn further_signals() -> impl Iterator<Item = libc::c_int> {
    [libc::SIGPWR].into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}
