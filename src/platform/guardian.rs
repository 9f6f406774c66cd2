//! Small processes that outlive `autotune`, however it ends, to kill the workers that are left and to clean up.
//!
//! A worker ends by itself when its socket closes, but not before it has connected, nor if it hangs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::process::{Pid, Signal};

/// Each line lists the groups to end, as `signal:group`. The input ends when `autotune` does.
const PROGRAM: &str = "trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -${group%:*} -${group#*:}; done";

struct Guardian {
    /// `None` on a system with no shell, where sweeps still run.
    shell: Option<Child>,
    groups: BTreeMap<i32, Signal>,
}

static GUARDIAN: LazyLock<Mutex<Guardian>> = LazyLock::new(|| {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", PROGRAM]).env_clear().current_dir("/").process_group(0);
    let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
    Mutex::new(Guardian { shell, groups: BTreeMap::new() })
});

/// A process group that is killed if `autotune` ends before this is dropped.
pub struct Guarded(Option<Pid>);

fn update(change: impl FnOnce(&mut BTreeMap<i32, Signal>) -> Option<Signal>) {
    let mut guardian = GUARDIAN.lock().unwrap_or_else(PoisonError::into_inner);
    change(&mut guardian.groups);
    let line = guardian.groups.iter().map(|(group, signal)| format!("{}:{group} ", signal.as_raw()));
    let line = line.collect::<String>() + "\n";
    if let Some(input) = guardian.shell.as_mut().and_then(|shell| shell.stdin.as_mut()) {
        let _ = input.write_all(line.as_bytes());
    }
}

/// Starts the guardian. Call this before starting a worker, so that the worker is never left unguarded
/// for long.
pub fn start() {
    LazyLock::force(&GUARDIAN);
}

impl Guarded {
    pub fn new(group: u32) -> Self {
        Self::ended_by(group, Signal::KILL)
    }

    /// Guards a group that is only asked to end, since it needs time to clean up.
    pub fn gently(group: u32) -> Self {
        Self::ended_by(group, Signal::TERM)
    }

    fn ended_by(group: u32, signal: Signal) -> Self {
        let group = Pid::from_raw(group.cast_signed());
        update(|groups| groups.insert(group?.as_raw_pid(), signal));
        Self(group)
    }

    pub fn kill(&self) {
        // The call fails only when the processes are already gone.
        let _ = self.0.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        update(|groups| groups.remove(&self.0?.as_raw_pid()));
    }
}

/// A command that runs if `autotune` ends before this is dropped, once the workers have had time to die.
pub struct IfKilled(Option<Child>);

impl IfKilled {
    pub fn run(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap '' HUP INT TERM; read -r _; sleep 0.2; exec \"$@\"", "sh"]).args(words);
        Self(
            shell
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok(),
        )
    }

    /// Removes these temporary files and folders if `autotune` is killed.
    pub fn remove<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        Self::run(["rm", "-rf", "--"].map(Path::new).into_iter().chain(paths))
    }
}

impl Drop for IfKilled {
    fn drop(&mut self) {
        if let Some(shell) = &mut self.0 {
            let _ = shell.kill();
            let _ = shell.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_removed_only_if_the_input_closes_as_it_does_at_a_kill() {
        let file = tempfile::NamedTempFile::new().unwrap();
        drop(IfKilled::remove([file.path()]));
        assert!(file.path().exists());
        // Waiting closes it.
        IfKilled::remove([file.path()]).0.as_mut().unwrap().wait().unwrap();
        assert!(!file.path().exists());
    }
}
