//! Makes `autotune` behave towards signals as the script that it runs would by itself.
//!
//! The script is a child in our own process group, so the terminal, the shell and a scheduler reach
//! it directly. What is sent to our process alone has to be passed on, and only that. A process cannot
//! see whom else a signal was sent to, so a [`GroupListener`] beside the script tells the two apart.
//!
//! Replacing this process with the script would need none of this, but nobody could then record its
//! exit code and write the reports before the command returns.

mod action;
mod group_listener;

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use libc::c_int;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use signal_hook::iterator::Signals;

use self::action::is_ignored;
use self::group_listener::GroupListener;

const TICK: Duration = Duration::from_millis(20);
/// A scheduler signals the processes of a job one by one. A signal that reaches us and the listener
/// within this time is one and the same.
const SPREAD: Duration = Duration::from_millis(250);
/// All that another program might send. The rest cannot be caught, or concern only their own process.
const RELAYED: [c_int; 14] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
    libc::SIGCONT,
    libc::SIGTSTP,
    libc::SIGURG,
    libc::SIGXCPU,
    libc::SIGVTALRM,
    libc::SIGWINCH,
];

fn relayed() -> impl Iterator<Item = c_int> {
    RELAYED.into_iter().chain(super::further_signals())
}

/// Sets `flag` on Ctrl-C and on the other signals that ask a program to stop, which then no longer end it.
pub fn flag_stop_requests(flag: &Arc<AtomicBool>) -> io::Result<()> {
    // Under `nohup`, SIGHUP is ignored so that the sweep outlives its terminal. Leave it so.
    let hangup = (!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP);
    let mut signals = [libc::SIGINT, libc::SIGTERM].into_iter().chain(hangup);
    signals.try_for_each(|signal| signal_hook::flag::register(signal, Arc::clone(flag)).map(drop))
}

/// Sets `flag` whenever this process goes on after it was suspended.
pub fn flag_resumptions(flag: &Arc<AtomicBool>) -> io::Result<()> {
    signal_hook::flag::register(libc::SIGCONT, Arc::clone(flag)).map(drop)
}

/// The exit code as a shell reports it, which is 128 plus the signal's number for a death by signal.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}

/// Ends this process by the signal that ended the script, or else gives the code to exit with.
/// A shell stops a loop after Ctrl-C only if the command has died of SIGINT.
pub fn end_like(status: ExitStatus) -> u8 {
    status.signal().into_iter().for_each(action::die_by);
    exit_code(status)
}

/// A running script. From its start until `autotune` ends, no signal that can be relayed ends `autotune`.
pub struct Relay {
    child: Child,
    signals: Signals,
    listener: GroupListener,
    /// The signals that are still to be passed on or dropped, each with the time at which it came.
    undecided: VecDeque<(c_int, Instant)>,
    /// SIGTSTP has come, so this process is to stop once the script has.
    suspending: bool,
}

impl Relay {
    /// Call this on the main thread: on Linux the script is killed when the calling thread ends.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // Catching SIGXFSZ turns a write of ours past `ulimit -f` into an error that we survive.
        // With SIGCHLD ignored, the script's exit status would be lost.
        let caught: Vec<c_int> = relayed().chain([libc::SIGXFSZ, libc::SIGCHLD]).collect();
        // Catching a signal makes a child lose the "ignore" that it would inherit, as from `nohup`.
        let ignored: Vec<c_int> = caught.iter().copied().filter(|&signal| is_ignored(signal)).collect();
        let restore = move || {
            ignored.iter().for_each(|&signal| action::ignore(signal));
            Ok(())
        };
        // SAFETY: `restore` only makes system calls.
        unsafe { command.pre_exec(restore) };
        super::die_with_parent(command);
        let signals = Signals::new(caught)?;
        let child = command.spawn()?;
        // After the script, so that it never reports a signal which came too early for the script.
        let listener = GroupListener::start(relayed());
        Ok(Self { child, signals, listener, undecided: VecDeque::new(), suspending: false })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Passes signals on until the script has ended.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            if self.suspending && self.child_is_stopped() {
                self.suspending = false;
                // The shell watches this process, and gives its prompt back only when this one stops.
                action::take_default(libc::SIGTSTP);
            }
            std::thread::sleep(TICK);
            self.pass_on();
        }
    }

    fn pass_on(&mut self) {
        let arrived = self.signals.pending().filter(|&signal| relayed().any(|other| other == signal));
        self.undecided.extend(arrived.map(|signal| (signal, Instant::now())));
        self.listener.update(!self.undecided.is_empty());
        while let Some(&(signal, came)) = self.undecided.front() {
            let reached_script = self.listener.last_heard(signal).is_some_and(|heard| heard + SPREAD >= came);
            if !reached_script && came.elapsed() < SPREAD {
                return;
            } else if !reached_script {
                // SAFETY: the call touches no memory. The child has not been reaped, so the id is still its own.
                unsafe { libc::kill(self.child.id().cast_signed(), signal) };
            }
            self.suspending = signal == libc::SIGTSTP || self.suspending && signal != libc::SIGCONT;
            self.undecided.pop_front();
        }
    }

    fn child_is_stopped(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).is_ok_and(|status| status.is_some())
    }
}
