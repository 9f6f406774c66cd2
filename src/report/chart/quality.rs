//! Validation loss against wall time for each candidate: all of it, and close to the baseline's last loss.

use plotters::style::RGBColor;

use super::figure::{Figure, Xy};
use super::marks::Mark;
use super::plot::{Plot, time_ticks};
use super::scale::Scale;
use super::style::{BLUE, CATEGORIES, INK, MUTED, VERMILION, WIDTH, pale};
use crate::analysis::quality::QualityVerdict;
use crate::report::series::quality::{LossCurve, LossCurves};

/// The closer plot shows this share of the whole range of losses above the baseline's last.
const CLOSER: f64 = 0.15;

pub fn draw(all: &LossCurves) -> Figure {
    let data = if all.held_out { "held-out training samples" } else { "the script's own validation data" };
    let extent = if all.whole_job { "" } else { " Only the start of the job was run." };
    let note = format!(
        "The loss on {data}. A band spans the seeds, and a cross ends a candidate that is worse.{extent}"
    );
    let mut figure = Figure::new(WIDTH, "How soon each candidate learns", &[note]);
    let points = || all.curves.iter().flat_map(|curve| &curve.points);
    let across = Scale::from_zero(points().map(|point| point.0));
    let (ticks, unit) = time_ticks(across.high);
    let whole = Scale::spanning(points().flat_map(|point| point.1));
    let of_baseline = Scale::spanning(all.curves[0].points.iter().flat_map(|point| point.1));
    let closer = Scale::spanning([whole.low, all.goal + CLOSER * (of_baseline.high - whole.low)]);
    let palette = [BLUE, CATEGORIES[4], CATEGORIES[1], CATEGORIES[0], CATEGORIES[3], VERMILION];
    let colours = || [INK].into_iter().chain(palette.into_iter().cycle()).zip(&all.curves);
    let plots = [("validation loss", 230.0, whole), ("near the baseline's last loss", 150.0, closer)];
    let plots = plots.map(|(name, height, up)| {
        let up = up.padded();
        let plot = Plot::new(&mut figure, name, height, (across, up), &ticks);
        for (colour, curve) in colours() {
            for (&(from, before), &(to, after)) in curve.points.iter().zip(curve.points.iter().skip(1)) {
                let corners = [(from, before[0]), (to, after[0]), (to, after[2]), (from, before[2])];
                let band: Vec<Xy> = below(&corners, up.high).into_iter().map(|it| plot.place(it)).collect();
                if band.len() > 2 && (before[0] < before[2] || after[0] < after[2]) {
                    figure.polygon(band, pale(colour, 0.8));
                }
            }
        }
        figure.line(plot.place((0.0, all.goal)), plot.place((across.high, all.goal)), 0.8, MUTED);
        colours().for_each(|(colour, curve)| draw_mean(&mut figure, &plot, curve, up.high, colour));
        plot
    });
    plots[1].label(&mut figure, &ticks, &format!("time since training began ({unit})"));
    let key = |(colour, curve): (_, &LossCurve)| {
        let verdict = curve.verdict.map(|verdict| format!(": {}", <&str>::from(verdict))).unwrap_or_default();
        (Mark::Dot(colour), format!("{}{verdict}", curve.label))
    };
    figure.legend(&colours().map(key).collect::<Vec<_>>());
    figure
}

fn draw_mean(figure: &mut Figure, plot: &Plot, curve: &LossCurve, top: f64, colour: RGBColor) {
    let means: Vec<Xy> = curve.points.iter().map(|&(seconds, [_, mean, _])| (seconds, mean)).collect();
    for pair in means.windows(2) {
        if let [from, to, ..] = below(pair, top)[..] {
            figure.line(plot.place(from), plot.place(to), 1.6, colour);
        }
    }
    means
        .iter()
        .filter(|point| point.1 <= top)
        .for_each(|&point| figure.disc(plot.place(point), 2.0, colour));
    if let Some(&last) =
        means.last().filter(|last| last.1 <= top && curve.verdict == Some(QualityVerdict::Worse))
    {
        figure.mark(Mark::Failed, plot.place(last), 4.0);
    }
}

/// The part of a polygon, or of a line, that is not above `top`.
fn below(corners: &[Xy], top: f64) -> Vec<Xy> {
    let edges = corners.iter().zip(corners.iter().cycle().skip(1));
    let kept = edges.flat_map(|(&(x0, y0), &(x1, y1))| {
        let crossing = ((y0 <= top) != (y1 <= top)).then(|| (x0 + (x1 - x0) * (top - y0) / (y1 - y0), top));
        (y0 <= top).then_some((x0, y0)).into_iter().chain(crossing)
    });
    let mut kept: Vec<Xy> = kept.collect();
    kept.dedup_by(|a, b| (a.0 - b.0).abs() < 1e-9 && a.1 == b.1);
    kept
}
