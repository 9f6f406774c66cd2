//! Ends a block at one backward pass on all ranks, and waits until they have undone it.
//!
//! A rank that left its loop earlier than another would leave that one waiting for its gradients. So each
//! says how far it may have got, and all go on to the furthest of those passes.

use std::time::Instant;

use anyhow::Result;

use super::interrupt;
use super::ranks::OtherRanks;
use super::stop_progress::StopProgress;
use crate::platform::link::{Link, Received};
use crate::protocol::trial::Command;

/// False if a rank has gone, or is not ready for the next block by `deadline`.
pub fn stop(link: &mut Link, other_ranks: &mut OtherRanks, deadline: Instant) -> Result<bool> {
    let (mut own, mut order) = (StopProgress::Training, Some(Command::Stop));
    let mut has_agreed = false;
    while Instant::now() < deadline {
        interrupt::check()?;
        if let Some(order) = order.take() {
            link.send(&order)?;
            other_ranks.send(&order)?;
        }
        match link.receive() {
            Received::Message(event) => own.note(&event),
            Received::Nothing => {}
            Received::Closed | Received::Garbled(_) => break,
        }
        other_ranks.poll()?;
        let all: Option<Vec<StopProgress>> = other_ranks.stop_progress().chain([Some(own)]).collect();
        let Some(all) = all else { break };
        match (all.iter().min(), all.iter().max()) {
            (Some(StopProgress::Stopped), _) => return Ok(true),
            (Some(StopProgress::Stopping(_)), Some(&StopProgress::Stopping(backward_pass)))
                if !has_agreed =>
            {
                (has_agreed, order) = (true, Some(Command::StopAt { backward_pass }));
            }
            _ => {}
        }
    }
    Ok(false)
}
