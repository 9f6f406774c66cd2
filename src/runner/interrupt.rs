//! Turns Ctrl-C and SIGTERM into an error that unwinds the sweep, and with it the workers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};

use crate::error::Interrupted;
use crate::platform::signals;

static RAISED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn watch() -> Result<()> {
    signals::flag_stop_requests(&RAISED).context("cannot watch for Ctrl-C")
}

/// Has the effect of a signal.
pub fn raise() {
    RAISED.store(true, Ordering::Relaxed);
}

pub fn check() -> Result<()> {
    if RAISED.load(Ordering::Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
}
