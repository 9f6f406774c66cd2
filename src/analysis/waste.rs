//! Decides which of the needless work that the detectors saw matters, and which fixes may be tried.

use super::Workers;
use crate::protocol::data_check::{DataCheck, HazardKind};
use crate::protocol::inspection::{Waste, WasteKind};
use crate::space::Value;
use crate::trial::Outcome;

/// A cache takes memory and a slow first epoch, which samples that are this cheap do not repay.
const TRIVIAL_SAMPLE_S: f64 = 50e-6;
/// Once one of these fixes has shortened an image pipeline, decoding and resizing are more of what is left. Their own
/// fixes are then tried from this share of the baseline's step on.
const LEAST_SHARE_AFTER: [(WasteKind, f64); 2] =
    [(WasteKind::ResizeFirst, 0.0), (WasteKind::FastImages, 0.1)];

/// Needless work that is worth a word.
pub struct NeedlessWork<'a> {
    pub waste: &'a Waste,
    /// The work's share of the baseline's step, where the detector can tell.
    pub share: Option<f64>,
    /// Why its fix may not be applied.
    pub obstacle: Option<String>,
}

/// The needless work that matters in the inspected trial.
pub fn faults(inspected: &Outcome) -> Vec<NeedlessWork<'_>> {
    let mut faults: Vec<NeedlessWork> = all(inspected).filter(|fault| matters(fault, inspected)).collect();
    // Taking rows straight from memory beats keeping a copy of them.
    if faults.iter().any(|fault| fault.waste.kind == WasteKind::BatchedFetch && fault.obstacle.is_none()) {
        faults.retain(|fault| fault.waste.kind != WasteKind::Cache);
    }
    faults
}

/// The fixes for the default space, each with the value that turns it on.
pub fn offered_fixes(inspected: &Outcome) -> Vec<(&'static str, Value)> {
    let allowed = faults(inspected).into_iter().filter(|fault| fault.obstacle.is_none());
    let mut kinds: Vec<WasteKind> = allowed.map(|fault| fault.waste.kind).collect();
    let leading = LEAST_SHARE_AFTER.into_iter().find(|(kind, _)| kinds.contains(kind));
    if let Some((_, least_share)) = leading {
        let is_left = |fault: &NeedlessWork| {
            let NeedlessWork { waste, obstacle, share } = fault;
            matches!(waste.kind, WasteKind::Cache | WasteKind::FastImages)
                && !kinds.contains(&waste.kind)
                && obstacle.is_none()
                && *share > Some(least_share)
        };
        let left: Vec<WasteKind> = all(inspected).filter(is_left).map(|fault| fault.waste.kind).collect();
        kinds.extend(left);
    }
    kinds.into_iter().filter_map(|kind| kind.fix()).collect()
}

/// The fixes that may not be applied even if the user lists them, each with the reason.
pub fn barred_fixes(inspected: &Outcome) -> Vec<(&'static str, String)> {
    let of_data = [WasteKind::Cache, WasteKind::BatchedFetch]
        .map(|kind| (kind, inspected.data_check.as_ref().and_then(|check| data_obstacle(kind, check))));
    let detected = all(inspected).map(|fault| (fault.waste.kind, fault.obstacle));
    detected.chain(of_data).filter_map(|(kind, why)| Some((kind.fix()?.0, why?))).collect()
}

fn all(inspected: &Outcome) -> impl Iterator<Item = NeedlessWork<'_>> {
    inspected.inspection.iter().flat_map(|found| &found.waste).map(|waste| {
        let of_data = || data_obstacle(waste.kind, inspected.data_check.as_ref()?);
        NeedlessWork {
            waste,
            share: share(waste, inspected),
            obstacle: waste.obstacle.clone().or_else(of_data),
        }
    })
}

fn share(waste: &Waste, inspected: &Outcome) -> Option<f64> {
    let (step_s, waited) = (inspected.step_s()?, inspected.wait_share()?);
    let workers = Workers::of(inspected).count() as f64;
    // Workers that share their cores with the model take longer for a batch than the detectors do.
    let loading = inspected.inspection.as_ref().and_then(|it| it.loading.as_ref()).filter(|_| workers > 0.0);
    let batch_s = loading.zip(inspected.samples_per_step()).map(|(it, count)| it.sample_s * count);
    let reading_s = (workers.max(1.0) * step_s).min(batch_s.filter(|&it| it > 0.0).unwrap_or(f64::INFINITY));
    Some(match waste.kind {
        WasteKind::FreshIterator => waited,
        kind if kind.is_in_loader() => (waste.step_s? / reading_s).min(waited),
        _ => {
            let timed = waste.step_s.map(|seconds| (seconds / step_s).min(1.0 - waited));
            timed.or(waste.model_share.map(|share| share * (1.0 - waited)))?
        }
    })
}

fn matters(fault: &NeedlessWork, inspected: &Outcome) -> bool {
    let least_share = match fault.waste.kind {
        WasteKind::Cache | WasteKind::BatchedFetch | WasteKind::ResizeFirst => 0.3,
        WasteKind::FastImages => 0.15,
        WasteKind::Padding | WasteKind::FreshIterator => 0.2,
        _ => 0.05,
    };
    let sample_s = fault.waste.step_s.zip(inspected.samples_per_step()).map(|(step_s, count)| step_s / count);
    let is_trivial = fault.waste.kind == WasteKind::Cache && sample_s.is_none_or(|s| s < TRIVIAL_SAMPLE_S);
    !is_trivial && fault.share.is_none_or(|share| share >= least_share)
}

/// Merging loads all of an update's batches before the first of them is trained on.
fn read_ahead_obstacle(check: &DataCheck) -> Option<String> {
    check.hazards.iter().find_map(|hazard| {
        let state = hazard.state.as_deref().unwrap_or("the data set");
        match hazard.kind {
            HazardKind::ChangesBetweenSteps => Some(format!("the script changes `{state}` between steps")),
            HazardKind::LostWrites => Some(format!("the script reads `{state}`, which loading changes")),
            _ => None,
        }
    })
}

fn data_obstacle(kind: WasteKind, check: &DataCheck) -> Option<String> {
    if kind == WasteKind::MergeMicroBatches {
        return read_ahead_obstacle(check);
    }
    let caches = kind == WasteKind::Cache;
    if !caches && kind != WasteKind::BatchedFetch {
        return None;
    }
    let of_hazard = check.hazards.iter().find_map(|hazard| match hazard.kind {
        HazardKind::ChangesBetweenSteps | HazardKind::ChangesBetweenEpochs => {
            Some(format!("the script changes `{}`", hazard.state.as_deref().unwrap_or("the data set")))
        }
        HazardKind::EpochsUnseen if caches => Some("no second epoch was reached".to_owned()),
        kind if caches && kind.is_cache() => Some("the data set has a cache of its own".to_owned()),
        _ => None,
    });
    of_hazard.or(check.replaces_dataset.then(|| "the script builds a new data set for each epoch".to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::inspection::{Inspection, Loading};
    use crate::protocol::trial::{Ready, Step};
    use crate::space::Config;
    use crate::trial::window::Reading;

    /// Two workers, each of which needs 50 ms of a core for a batch of 10. A step takes 45 ms, and mostly waits.
    fn offered(cache_s: f64, fast_images_s: f64) -> Vec<&'static str> {
        let waste = [("cache", cache_s), ("fast_images", fast_images_s)].map(|(kind, step_s)| {
            let waste =
                json!({"kind": kind, "step_s": step_s, "detail": "", "memory_bytes": 0, "limit_bytes": 0});
            serde_json::from_value(waste).unwrap()
        });
        let loading = Some(Loading { sample_s: 0.005, ..Loading::default() });
        let effective = Config::from([("num_workers".to_owned(), 2.into())]);
        let inspected = Outcome {
            inspection: Some(Inspection { waste: waste.into(), loading, ..Inspection::default() }.into()),
            ready: Some(Ready { effective, ..Ready::default() }.into()),
            steps: vec![Step { duration_s: 0.045, samples: 10, ..Step::default() }; 4],
            reading: Some(Reading { steps: 0..4, window_s: 0.18, wait_share: 0.6, restart_s: None }),
            ..Outcome::default()
        };
        offered_fixes(&inspected).into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn a_fix_of_the_loader_is_offered_by_its_share_of_the_workers_own_time() {
        assert_eq!(offered(0.018, 0.002), ["cache"]);
        assert!(offered(0.01, 0.002).is_empty());
    }

    #[test]
    fn a_smaller_cache_is_offered_after_the_faster_image_pipeline() {
        assert_eq!(offered(0.01, 0.012), ["fast_images", "cache"]);
        assert_eq!(offered(0.002, 0.012), ["fast_images"]);
    }
}
