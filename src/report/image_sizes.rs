//! The summary's line about the image sizes that the user has listed for a script with no `{image_size}`.

use super::Report;
use crate::analysis::Setting;
use crate::figures;
use crate::space::knob::IMAGE_SIZE;

/// Why the size cannot be set, or else the best rate at each size and how to pick one.
pub fn line(report: &Report) -> Option<String> {
    let (plan, summary) = (&report.record.plan, &report.summary);
    if !plan.sets_image_size() {
        return None;
    } else if let Some(why) = plan.inert.get(IMAGE_SIZE) {
        return Some(format!("{IMAGE_SIZE} was not changed, since {why}."));
    }
    let rate = |at: &Setting| {
        Some(format!("{} at {} px", figures::rate(at.samples_per_s?), at.config.get(IMAGE_SIZE)?))
    };
    let rates: Vec<String> = summary.best_by_image_size.iter().filter_map(rate).collect();
    let resized = summary.best.changes.iter().find(|change| change.knob == IMAGE_SIZE);
    let taken = resized.filter(|_| summary.quality.is_none()).map(|change| {
        let other = (rates.len() > 2).then_some(" For another size, repeat the command with only that one.");
        format!(" `apply --allow-recipe-change` takes {}.{}", change.to, other.unwrap_or_default())
    });
    (rates.len() > 1)
        .then(|| format!("Best {}: {}.{}", summary.rate_unit, rates.join(", "), taken.unwrap_or_default()))
}
