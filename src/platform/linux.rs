//! Linux's own system calls, most of which confine a new process: a mount namespace, or Landlock.
//!
//! Those run between fork and exec, where nothing may be allocated.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::thread::CpuSet;

use super::Plan;

pub mod mount_flags {
    pub use libc::{MS_BIND, MS_MOVE, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT};
}

/// CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, FSETID and SYS_ADMIN. They count inside the user
/// namespace only, and let each forked trial mount overlays of its own.
const CAPABILITIES: [u32; 6] = [0, 1, 2, 3, 4, 21];
const CAPABILITY_VERSION: u32 = 0x2008_0522;

/// Writing a file, and bits 4 to 13: removing, creating and moving. From `linux/landlock.h`.
const LANDLOCK_WRITES: u64 = 1 << 1 | 0x3ff0;
const LANDLOCK_TRUNCATE: u64 = 1 << 14;

fn check(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
}

fn text(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Makes `command` run in `folder` with the plan's mounts.
pub fn mount_before(command: &mut Command, plan: &Plan, folder: &Path) -> io::Result<()> {
    let mut mounts = Vec::new();
    for mount in &plan.mounts {
        mounts.push((
            text(&mount.source)?,
            text(&mount.target)?,
            mount.flags,
            CString::new(mount.options.as_str())?,
            mount.harmless_errors.clone(),
        ));
    }
    let (scratch, folder) = (text(&plan.scratch)?, text(folder)?);
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let identity = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", format!("{user} {user} 1")),
        (c"/proc/self/gid_map", format!("{group} {group} 1")),
    ];
    let enter = move || {
        // SAFETY: every pointer is to a live C string, or to a buffer of the length given.
        unsafe {
            // Root needs no user namespace, and would lose access to other users' files in one.
            if libc::unshare(libc::CLONE_NEWNS) != 0 {
                check(libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS))?;
                for (file, line) in &identity {
                    let file = check(libc::open(file.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC))? as i32;
                    check(libc::write(file, line.as_ptr().cast(), line.len()) as i64)?;
                }
                keep_capabilities()?;
            }
            let none = std::ptr::null();
            check(libc::mount(none, c"/".as_ptr(), none, libc::MS_REC | libc::MS_PRIVATE, none.cast()))?;
            check(libc::chdir(scratch.as_ptr()))?;
            for (source, target, flags, options, harmless_errors) in &mounts {
                let mounted = check(libc::mount(
                    source.as_ptr(),
                    target.as_ptr(),
                    c"overlay".as_ptr(),
                    *flags,
                    options.as_ptr().cast(),
                ));
                if let Err(error) = mounted
                    && !error.raw_os_error().is_some_and(|code| harmless_errors.contains(&code))
                {
                    return Err(error);
                }
            }
            check(libc::chdir(folder.as_ptr())).map(drop)
        }
    };
    // SAFETY: `enter` only makes system calls.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

fn keep_capabilities() -> io::Result<()> {
    let mask: u32 = CAPABILITIES.iter().map(|bit| 1 << bit).sum();
    let (mut header, sets) = ([CAPABILITY_VERSION, 0], [mask, mask, mask, 0, 0, 0]);
    // SAFETY: the arrays have the layout of the kernel's header and of its two sets of words.
    unsafe {
        check(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()))?;
        for bit in CAPABILITIES {
            check(libc::prctl(
                libc::PR_CAP_AMBIENT,
                libc::PR_CAP_AMBIENT_RAISE as u64,
                u64::from(bit),
                0u64,
                0u64,
            ))?;
        }
    }
    Ok(())
}

/// The kinds of writing that Landlock can deny here. Its first version forbids every move from
/// one folder to another, and so does not count.
pub fn landlock_rights() -> Option<u64> {
    // SAFETY: with this flag the call reads no memory and returns a version number.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) };
    (version >= 2).then_some(if version >= 3 { LANDLOCK_WRITES | LANDLOCK_TRUNCATE } else { LANDLOCK_WRITES })
}

/// Denies `command` all writing outside `writable`. Reading and ioctl stay free.
pub fn landlock_before(command: &mut Command, rights: u64, writable: &[PathBuf]) -> io::Result<()> {
    #[repr(C, packed)]
    struct Beneath(u64, i32);

    // SAFETY: the call reads the 8 bytes of `rights`, and returns a descriptor that nothing else owns.
    let rules = unsafe {
        OwnedFd::from_raw_fd(check(libc::syscall(
            libc::SYS_landlock_create_ruleset,
            &raw const rights,
            8usize,
            0u32,
        ))? as i32)
    };
    for path in writable.iter().filter(|path| path.is_dir()) {
        let folder = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        let rule = Beneath(rights, folder.as_raw_fd());
        // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`.
        check(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, rules.as_raw_fd(), 1u32, &raw const rule, 0u32)
        })?;
    }
    // SAFETY: two system calls that take no pointer.
    unsafe {
        command.pre_exec(move || {
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64))?;
            check(libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0u32)).map(drop)
        });
    }
    Ok(())
}

/// Makes `command` and its children the kernel's first victims, before the user's other programs.
pub fn prefer_for_oom_kill(command: &mut Command) {
    let offer = || {
        let file =
            rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        // A sandbox may refuse this, and the trial is still worth running.
        let _ = file.and_then(|file| rustix::io::write(file, b"1000"));
        Ok(())
    };
    // SAFETY: `offer` only makes system calls.
    unsafe { command.pre_exec(offer) };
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
