//! Turns Ctrl-C and SIGTERM into an error that unwinds the sweep, and with it the workers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::signals::is_ignored;
use crate::error::Interrupted;

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn watch() -> Result<()> {
    // Under `nohup`, SIGHUP is ignored so that the sweep outlives its terminal. Leave it so.
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, Arc::clone(&RAISED)).context("cannot watch for Ctrl-C")?;
    }
    Ok(())
}

/// Has the effect of a signal.
pub fn raise() {
    RAISED.store(true, Ordering::Relaxed);
}

pub fn check() -> Result<()> {
    if RAISED.load(Ordering::Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
}
