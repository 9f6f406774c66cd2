//! Turns Ctrl-C and SIGTERM into an error that unwinds the sweep, and with it the workers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::Interrupted;

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn watch() -> Result<()> {
    // Under `nohup`, SIGHUP is ignored so that the sweep outlives its terminal. Leave it so.
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, Arc::clone(&RAISED)).context("cannot watch for Ctrl-C")?;
    }
    Ok(())
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has the effect of a signal.
pub fn raise() {
    RAISED.store(true, Ordering::Relaxed);
}

pub fn check() -> Result<()> {
    if RAISED.load(Ordering::Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
}
