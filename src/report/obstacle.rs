//! Names the largest cause of a slow job and its remedy, after a sweep that has not removed it.

use super::{Report, coverage, explanation, remedies};
use crate::analysis::diagnosis::{Bottleneck, Diagnosis, Overhead};
use crate::space::knob;

/// The findings that name a cause and a remedy which only the user can apply. A cause that hides the
/// others comes before them.
const CAUSES: [&str; 9] = [
    "frequent-validation",
    "held-back",
    "fresh-iterator",
    "straggler",
    "fixed-padding",
    "slow-line",
    "sync-every-step",
    "page-cache",
    "slow-transform",
];

/// `None` if the sweep has a gain to offer, unless that leaves slow code to rewrite.
pub fn of(report: &Report) -> Option<String> {
    let summary = &report.summary;
    let diagnosis = summary.diagnosis.as_ref().filter(|_| !report.record.diagnosis_only)?;
    let with_code = |code: &str| summary.findings.iter().find(|found| found.code == code);
    let caches = knob::caches_samples(&summary.best_same_recipe.setting.config);
    let slow_code = diagnosis.slow_code.iter().find(|code| !(code.is_in_loader && caches));
    let rewrite = slow_code.and_then(|code| with_code(code.kind.into()));
    if report.has_change() {
        return rewrite.map(|finding| finding.message.clone());
    }
    Some(match rewrite.or_else(|| CAUSES.into_iter().find_map(with_code)) {
        Some(finding) => finding.message.clone(),
        // That remedy names its own cause.
        None if diagnosis.validation_share >= Some(remedies::LARGE_SHARE) => {
            remedies::all(report, diagnosis).remove(0)
        }
        None => {
            let cause = explanation::cause(diagnosis);
            remedy(report, diagnosis).map_or_else(|| cause.to_owned(), |remedy| format!("{cause} {remedy}"))
        }
    })
}

fn remedy(report: &Report, diagnosis: &Diagnosis) -> Option<String> {
    // The diagnosis mostly advises settings, which is of no use once the search has ruled them out.
    let beyond_settings = match diagnosis.bottleneck {
        Bottleneck::StepOverhead => Some("Start with the slowest lines, which report.html lists."),
        _ if coverage::was_cut_short(report) || report.summary.search.tried <= 1 => None,
        Bottleneck::LoaderCpu => return Some(remedies::cheaper_samples(report)),
        Bottleneck::LoaderIo => Some("Keep the data on a local disk, in a few large files."),
        Bottleneck::LoaderOverhead(Overhead::Restarts) => Some("Make the epochs longer."),
        Bottleneck::Transfer => Some("Keep images as uint8, and convert them on the device."),
        Bottleneck::Compute if !diagnosis.mostly_synchronises() => {
            Some("Use a smaller model, smaller inputs or a faster device.")
        }
        Bottleneck::Python => Some("Rewrite the slowest lines with fewer operations on larger tensors."),
        _ => None,
    };
    beyond_settings.map(String::from).or_else(|| remedies::all(report, diagnosis).into_iter().next())
}
