//! A long run as plots over one time axis: rate, phases, memory and the card's clock.

use plotters::style::RGBColor;

use super::figure::{Area, Figure};
use super::marks::Mark;
use super::plot::{Plot, time_ticks};
use super::scale::Scale;
use super::style::{BLUE, CATEGORIES, INK, MUTED, VERMILION, WIDTH, pale};
use crate::analysis::endurance::Verification;
use crate::figures;
use crate::report::series::timeline::{Curve, Curves, PHASES};

const MIB: f64 = (1u64 << 20) as f64;

fn between(plot: &Plot, (from_s, to_s): (f64, f64), (low, high): (f64, f64)) -> Area {
    let ((left, bottom), (right, top)) = (plot.place((from_s, low)), plot.place((to_s, high)));
    Area { left, top, right, bottom }
}

fn draw_curve(figure: &mut Figure, plot: &Plot, points: &[(f64, f64)], colour: RGBColor) {
    points.windows(2).for_each(|pair| figure.line(plot.place(pair[0]), plot.place(pair[1]), 1.6, colour));
    points.iter().for_each(|&point| figure.disc(plot.place(point), 0.8, colour));
}

/// `verify` is `None` for a real run, which has no prediction in its unit.
pub fn draw(curves: &Curves, rate_unit: &str, verify: Option<&Verification>) -> Figure {
    let title = if verify.is_some() { "The winner, run at length" } else { "The latest real run" };
    let note =
        "The rate includes each epoch's restart of the loader, and leaves out validation and compiling.";
    let mut figure = Figure::new(WIDTH, title, &[note.to_owned()]);
    let across = Scale { low: 0.0, high: curves.length_s };
    let (ticks, unit) = time_ticks(curves.length_s);
    let mut keys = Vec::new();

    let rates =
        curves.slots.iter().filter_map(|slot| Some([(slot.from_s, slot.per_s?), (slot.to_s, slot.per_s?)]));
    let rates: Curve = rates.flatten().collect();
    let up = Scale::from_zero(rates.iter().map(|&(_, per_s)| per_s).chain(verify.map(|v| v.predicted_per_s)));
    let plot = Plot::new(&mut figure, rate_unit, 170.0, (across, up), &ticks);
    if let Some(&Verification { predicted_per_s: per_s, tolerance, .. }) = verify {
        let band = pale(CATEGORIES[4], 0.75);
        figure.block(between(&plot, (0.0, curves.length_s), ((1.0 - tolerance) * per_s, per_s)), band);
        draw_curve(&mut figure, &plot, &[(0.0, per_s), (curves.length_s, per_s)], CATEGORIES[4]);
        let meaning = format!(
            "the predicted {}, and the {:.0}% below it that pass",
            figures::rate(per_s),
            100.0 * tolerance
        );
        keys.push((Mark::Filled(band), meaning));
    }
    draw_curve(&mut figure, &plot, &rates, INK);

    let plot =
        Plot::new(&mut figure, "% of the time", 90.0, (across, Scale { low: 0.0, high: 100.0 }), &ticks);
    let colours = [BLUE, CATEGORIES[1], CATEGORIES[0], pale(MUTED, 0.4)];
    for slot in &curves.slots {
        let mut low = 0.0;
        for (share, colour) in slot.shares.into_iter().zip(colours).filter(|&(share, _)| share > 0.0) {
            figure.block(between(&plot, (slot.from_s, slot.to_s), (low, low + 100.0 * share)), colour);
            low += 100.0 * share;
        }
    }
    let seen = (0..PHASES.len()).filter(|&phase| curves.slots.iter().any(|slot| slot.shares[phase] > 0.005));
    keys.extend(seen.map(|phase| (Mark::Filled(colours[phase]), PHASES[phase].to_owned())));

    let bytes = |curve: &Curve| {
        let large = curve.iter().any(|&(_, bytes)| bytes > 4096.0 * MIB);
        if large { (1024.0 * MIB, "GiB") } else { (MIB, "MiB") }
    };
    let gauges = [
        ("host memory", &curves.host_bytes, bytes(&curves.host_bytes), &[][..]),
        ("memory in use on the GPU", &curves.gpu_bytes, bytes(&curves.gpu_bytes), &[]),
        ("GPU clock", &curves.clock_mhz, (1.0, "MHz"), &curves.throttled),
    ];
    for (name, curve, (size, unit), marked) in gauges.into_iter().filter(|gauge| gauge.1.len() > 1) {
        let points: Curve = curve.iter().map(|&(at_s, value)| (at_s, value / size)).collect();
        let up = Scale::from_zero(points.iter().map(|&(_, value)| value));
        let plot = Plot::new(&mut figure, &format!("{name} ({unit})"), 110.0, (across, up), &ticks);
        draw_curve(&mut figure, &plot, &points, INK);
        marked.iter().for_each(|&point| figure.mark(Mark::Dot(VERMILION), plot.place(point), 2.2));
    }
    keys.extend(
        (!curves.throttled.is_empty())
            .then(|| (Mark::Dot(VERMILION), "held back by heat or power".to_owned())),
    );

    plot.label(&mut figure, &ticks, &format!("time since the first step began ({unit})"));
    figure.legend(&keys);
    figure
}
