//! Converts what journals of format 1 hold into today's shapes, as they are read.
//!
//! Such a journal may have been resumed since, so each conversion leaves today's shape as it is.

use serde_json::{Value, json};

use super::{Event, Record};
use crate::protocol::trial::Cut;
use crate::trial::Outcome;

pub(super) fn parse(line: &[u8]) -> serde_json::Result<Event> {
    let mut fields: Value = serde_json::from_slice(line)?;
    // A source had one checksum, of its whole content.
    for place in ["/sources", "/outcome/sources"] {
        let sums = fields
            .pointer_mut(place)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|it| it.values_mut());
        sums.filter(|sum| sum.is_number()).for_each(|sum| *sum = json!({ "content": sum, "code": sum }));
    }
    let mut event = serde_json::from_value(fields)?;
    if let Event::Validation { outcome, .. } = &mut event {
        extend_to_whole_pass(outcome);
    }
    Ok(event)
}

/// The sources that the command names had absolute paths.
pub(super) fn shorten_source_paths(record: &mut Record) {
    let sources = std::mem::take(&mut record.environment.sources).into_iter();
    record.environment.sources =
        sources.map(|(path, sum)| (record.plan.workload.source_name(&path), sum)).collect();
}

/// The window of a long validation pass was only a part of that pass, and left out the loader's start.
fn extend_to_whole_pass(probe: &mut Outcome) -> Option<()> {
    let samples = probe.loader().and_then(|loader| loader.samples_per_epoch);
    let (reading, rate) = (probe.reading.as_mut()?, probe.rate?);
    let timed = probe.steps.get(reading.steps.clone())?;
    if reading.restart_s.is_none() && timed.first().is_some_and(|step| step.epoch_start) {
        return None;
    }
    if let Some(pass_s) = samples.map(|samples| samples as f64 / rate.per_s) {
        let restart_share = reading.restart_s.take().map_or(0.0, |restart_s| restart_s / pass_s);
        reading.wait_share += restart_share * (1.0 - reading.wait_share);
        reading.window_s = pass_s * timed.iter().filter(|step| step.epoch_start).count().max(1) as f64;
    } else {
        let of_stream = Cut { end: reading.steps.end, timed: timed.len(), left: None, wave: 1 };
        probe.schedule.get_or_insert_default().cuts.push(of_stream);
    }
    Some(())
}
