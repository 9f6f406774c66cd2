//! The numbers of the chart of validation loss against time.

use crate::analysis::quality::runs::Seeds;
use crate::analysis::quality::{Quality, QualityVerdict};
use crate::report::{Report, quality};

pub struct LossCurves {
    /// The baseline first.
    pub curves: Vec<LossCurve>,
    /// The baseline's last loss.
    pub goal: f64,
    pub held_out: bool,
    pub whole_job: bool,
}

pub struct LossCurve {
    pub label: String,
    /// `None` for the baseline.
    pub verdict: Option<QualityVerdict>,
    /// At each time, the lowest, the mean and the highest loss of the seeds.
    pub points: Vec<(f64, [f64; 3])>,
}

pub fn of(report: &Report) -> Option<LossCurves> {
    let checked = Quality::of(&report.record, &report.standings)?;
    let curve = |seeds: &Seeds, verdict| {
        let points = seeds.mean_curve().into_iter().map(|point| {
            let losses = seeds.losses_at(point.share);
            let [low, high] = [f64::min, f64::max].map(|pick| losses.iter().copied().fold(point.loss, pick));
            (point.seconds, [low, point.loss, high])
        });
        LossCurve {
            label: quality::label(&report.record, &seeds.0[0].trial.config),
            verdict,
            points: points.collect(),
        }
    };
    let candidates =
        checked.candidates().into_iter().zip(checked.entries()).filter_map(|(candidate, entry)| {
            Some(curve(&Seeds::of(candidate.best().runs.iter().cloned())?, Some(entry.verdict)))
        });
    Some(LossCurves {
        curves: [curve(&checked.baseline, None)].into_iter().chain(candidates).collect(),
        goal: checked.baseline.last_loss(),
        held_out: checked.plan.held_out.is_some(),
        whole_job: checked.reference.is_whole(),
    })
}
