//! Asks a worker whose timing is over what it has found out about the job.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::link::{Link, Received};
use super::{Request, interrupt};
use crate::protocol::inspection::Inspection;
use crate::protocol::trial::{Command, Event};
use crate::trial::Outcome;

/// A worker takes well under a second, once it has ended this step and watched two more.
const TIMEOUT_S: f64 = 3.0;
const TIMEOUT_STEPS: f64 = 4.0;

/// The trial's result is valid whatever goes wrong here, so a failure only gives `None`.
pub fn ask(link: &mut Link, measured: &Outcome, request: &Request) -> Result<Option<Box<Inspection>>> {
    let on_device = measured.ready.as_ref().is_some_and(|ready| ready.device.id.is_accelerator());
    link.send(&Command::Inspect { reads: on_device })?;
    let began = Instant::now();
    let timeout_s = TIMEOUT_S + TIMEOUT_STEPS * measured.step_s().unwrap_or(0.0);
    let timeout = Duration::try_from_secs_f64(timeout_s).unwrap_or_default().min(request.timeouts.silence);
    let end = request.deadline.map_or(began + timeout, |deadline| deadline.min(began + timeout));
    while Instant::now() < end && interrupt::check().is_ok() {
        match link.receive() {
            Received::Message(Event::Inspection(found)) => {
                return Ok(Some(Box::new(Inspection { took_s: began.elapsed().as_secs_f64(), ..*found })));
            }
            Received::Message(Event::Failed { .. }) | Received::Closed | Received::Garbled(_) => break,
            Received::Message(_) | Received::Nothing => {}
        }
    }
    Ok(None)
}
