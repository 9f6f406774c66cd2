//! Checks that the loaders give both sides the same batches, from the first epoch to the last that was seen.

use std::collections::{BTreeMap, BTreeSet};

use super::{Comparison, Fault, FaultKind};
use crate::policy::proof::{DEVIATION_FACTOR, MEAN_DEVIATIONS};
use crate::policy::rounding::PICTURE_ROUNDING;
use crate::protocol::proof::{Batch, Side, Sketch};
use crate::space::knob;
use crate::stats::mean;

type BatchPair<'a> = (&'a Batch, &'a Batch);

pub(super) fn is_the_same(comparison: &Comparison) -> Result<(), Fault> {
    let (original, tuned) = (comparison.original.side, comparison.tuned.side);
    let fault = |why: String| Err(FaultKind::Data.because(why));
    if let Some(loader) = trained_on(original).difference(&trained_on(tuned)).next()
        && comparison.control.is_none_or(|control| trained_on(control.side).contains(loader))
        && tuned.steps >= original.steps
    {
        return fault(format!("it never trains on the original's {loader}"));
    }
    let control = comparison.control.map(|control| pairs(original, control.side)).unwrap_or_default();
    // Such state is mostly a random generator of the data set's own, of which each worker has a copy.
    let has_own_state =
        comparison.record.data_check().is_some_and(|check| !check.changed_by_reading.is_empty());
    let is_changed = if rounds_pictures(comparison) { differs_beyond_rounding } else { differs };
    for (loader, pairs) in pairs(original, tuned) {
        let Some((first, _)) = pairs.iter().find(|pair| is_changed(pair)) else { continue };
        let cannot_repeat =
            has_own_state || control.get(loader).is_some_and(|pairs| pairs.iter().any(differs));
        if !cannot_repeat || !are_alike(&pairs) {
            return fault(format!(
                "its batches differ from the original's ({loader}, from batch {})",
                first.step + 1
            ));
        }
    }
    Ok(())
}

/// Workers may repeat a stream's samples, and its batches have no checksums. The validation probe checks
/// such a loader, but as a block it does not get to one that is read only after the loop.
pub(super) fn spares_unchecked_streams(comparison: &Comparison) -> Result<(), Fault> {
    let by_option = comparison.patched.patch.by_setting.iter().any(|name| name == knob::NUM_WORKERS);
    let Some(block) = comparison.block_to_loops_end().filter(|_| by_option) else { return Ok(()) };
    let tuned = comparison.tuned.side;
    let is_unchecked = |loader: &&String| {
        !block.passes.iter().any(|passes| passes.loader.as_ref() == Some(loader))
            && !tuned.batches.iter().any(|batch| batch.loader == **loader)
    };
    let unchecked = tuned.passes.iter().filter_map(|passes| passes.loader.as_ref()).find(is_unchecked);
    unchecked.map_or(Ok(()), |loader| {
        Err(FaultKind::Data.because(format!("its option may give workers to an unchecked loader ({loader})")))
    })
}

fn trained_on(side: &Side) -> BTreeSet<&str> {
    side.passes.iter().filter(|passes| passes.trains).filter_map(|passes| passes.loader.as_deref()).collect()
}

fn differs((one, other): &BatchPair) -> bool {
    one.checksum != other.checksum || one.form != other.form
}

pub(super) fn rounds_pictures(comparison: &Comparison) -> bool {
    comparison.changes.contains_key(knob::FAST_IMAGES)
}

fn differs_beyond_rounding(pair @ (one, other): &BatchPair) -> bool {
    let are_close = |(one, other): (&Sketch, &Sketch)| one.distance(other) <= PICTURE_ROUNDING;
    let is_rounded = !one.pictures.is_empty()
        && (one.checksum_of_rest, &one.form) == (other.checksum_of_rest, &other.form)
        && one.pictures.iter().zip(&other.pictures).all(are_close);
    differs(pair) && !is_rounded
}

/// By loader, the batches that both have checked. A script that validates on its training loader has two
/// at one step, which come in the same order on both sides.
fn pairs<'a>(one: &'a Side, other: &'a Side) -> BTreeMap<&'a str, Vec<BatchPair<'a>>> {
    let mut unpaired: Vec<&Batch> = other.batches.iter().collect();
    let mut pairs: BTreeMap<&str, Vec<BatchPair>> = BTreeMap::new();
    for batch in &one.batches {
        if let Some(index) =
            unpaired.iter().position(|it| (&it.loader, it.step) == (&batch.loader, batch.step))
        {
            pairs.entry(&batch.loader).or_default().push((batch, unpaired.remove(index)));
        }
    }
    pairs
}

fn are_alike(pairs: &[BatchPair]) -> bool {
    let average =
        |figure: fn(&BatchPair) -> Option<f64>| mean(&pairs.iter().filter_map(figure).collect::<Vec<_>>());
    let deviations = average(|pair| pair.0.deviation).zip(average(|pair| pair.1.deviation));
    let means = average(|pair| pair.0.mean).zip(average(|pair| pair.1.mean));
    let has_same_scale = means.zip(deviations).is_none_or(|((mean, other_mean), (deviation, other))| {
        (mean - other_mean).abs() <= MEAN_DEVIATIONS * deviation.max(other)
            && deviation.max(other) <= DEVIATION_FACTOR * deviation.min(other)
    });
    has_same_scale && pairs.iter().all(|(one, other)| one.form == other.form)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(checksum: u32, checksum_of_rest: u32, sum: f64) -> Batch {
        let pictures = vec![Sketch { size: 2, norm: 100.0, sums: vec![sum, 0.0] }];
        Batch { checksum, checksum_of_rest, pictures, ..Batch::default() }
    }

    #[test]
    fn only_a_small_change_of_the_pictures_is_rounding() {
        let is_changed = |other: Batch| differs_beyond_rounding(&(&batch(1, 1, 50.0), &other));
        assert!(!is_changed(batch(2, 1, 52.0)));
        assert!(is_changed(batch(2, 1, 60.0)));
        assert!(is_changed(batch(2, 2, 50.0)));
        assert!(is_changed(Batch { form: "torch.uint8[4]".into(), ..batch(2, 1, 50.0) }));
    }

    #[test]
    fn a_batch_without_pictures_must_be_the_same() {
        let plain = |checksum| Batch { checksum, ..Batch::default() };
        assert!(!differs_beyond_rounding(&(&plain(1), &plain(1))));
        assert!(differs_beyond_rounding(&(&plain(1), &plain(2))));
    }
}
