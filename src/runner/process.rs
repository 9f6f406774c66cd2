//! A worker in its own process group, and the outcome of a trial whose worker has exited.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::guardian::{self, Guarded};
use super::{interrupt, log};
use crate::platform;
use crate::trial::{Outcome, OutsideStop, Status};

/// A running worker. Dropping it kills its whole group.
pub struct Process {
    child: Child,
    group: Guarded,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with no input, and with all its output going to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> io::Result<Self> {
        // Trials that are forked from the worker may write to the same log.
        let output = log::open(log).map_err(io::Error::other)?;
        output.set_len(0)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        platform::prefer_for_oom_kill(command);
        guardian::start();
        let child = command.spawn()?;
        Ok(Self { group: Guarded::new(Pid::from_child(&child)), child, log: log.to_owned() })
    }

    /// For a worker that lives on after the trial that launched it.
    pub fn trim_log(&self) {
        log::trim(&self.log);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it has or does within `timeout` and before any Ctrl-C.
    pub fn exit(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let began = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if began.elapsed() < timeout && interrupt::check().is_ok() => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Process {
    /// Sends SIGKILL at once. On SIGTERM, a script might save a checkpoint of the trial.
    fn drop(&mut self) {
        self.group.kill();
        let _ = self.child.wait();
        self.trim_log();
    }
}

fn outside_stop(exit: Option<ExitStatus>) -> Option<OutsideStop> {
    // A launcher passes its child's death by a signal on as 128 plus the signal's number.
    match exit.and_then(|exit| exit.signal().or(exit.code().map(|code| code - 128))) {
        Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => Some(OutsideStop::Likely),
        Some(_) if exit.is_some_and(|exit| exit.signal().is_some()) => None,
        _ => Some(OutsideStop::Possible),
    }
}

/// The outcome of a worker that ended without reporting a failure.
pub fn outcome_of_exit(exit: Option<ExitStatus>, log: &Path) -> Outcome {
    let signal = exit.and_then(|exit| exit.signal());
    if signal == Some(Signal::KILL.as_raw()) {
        return Outcome::failed(Status::Oom, "killed by the system, most likely for lack of memory");
    }
    let cause = match (signal, exit.and_then(|exit| exit.code())) {
        (Some(signal), _) => {
            format!("died of {}", signal_hook::low_level::signal_name(signal).unwrap_or("a signal"))
        }
        (_, Some(0)) => "ended before enough steps could be timed".to_owned(),
        (_, Some(code)) => format!("exited with code {code}"),
        _ => "stopped answering".to_owned(),
    };
    let message = log::last_error_line(log).map_or(cause.clone(), |line| format!("{cause}: {}", line.trim()));
    Outcome { outside_stop: outside_stop(exit), ..Outcome::failed(Status::Crashed, message) }
}
