//! Answers trials from a table of recorded results.

mod number;
mod table;
#[cfg(test)]
mod tests;

use anyhow::Result;
pub use table::Table;

use super::{Request, Runner, Survey, interrupt};
use crate::device::DeviceId;
use crate::protocol::trial::Device;
use crate::trial::{Outcome, Status};

impl Runner for Table {
    fn survey(&mut self, _baseline: &Request) -> Result<Survey> {
        Ok(Survey { device: Device { id: DeviceId::Replay, ..Device::default() }, ..Survey::default() })
    }

    fn run(&mut self, request: &Request) -> Result<Outcome> {
        interrupt::check()?;
        Ok(self
            .outcome(&request.config)
            .unwrap_or_else(|| Outcome::failed(Status::Unsupported, "the table has no such row")))
    }
}
