//! Reads and sets what this process does on a signal.

use libc::c_int;
use rustix::process::{Resource, Rlimit, setrlimit};

/// Sets the handler if one is given, and returns the action that was in place.
fn swap(signal: c_int, handler: Option<libc::sighandler_t>) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the only handlers given are "default" and "ignore".
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        let new = handler.map(|sa_sigaction| {
            let mut new = old;
            new.sa_sigaction = sa_sigaction;
            new
        });
        libc::sigaction(signal, new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), &raw mut old);
        old
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    swap(signal, None).sa_sigaction == libc::SIG_IGN
}

pub fn ignore(signal: c_int) {
    swap(signal, Some(libc::SIG_IGN));
}

/// Has the effect that the signal would have if it were not caught.
pub fn take_default(signal: c_int) {
    let old = swap(signal, Some(libc::SIG_DFL));
    // SAFETY: `old` is an action that the system itself has reported for this signal.
    unsafe {
        libc::raise(signal);
        libc::sigaction(signal, &raw const old, std::ptr::null_mut());
    }
}

/// Ends this process by the signal. Returns if it cannot, as in the first process of a container.
pub fn die_by(signal: c_int) {
    // A core dump of this process would replace the script's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    take_default(signal);
}
