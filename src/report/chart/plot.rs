//! The frame of a chart with two number lines. Several can stand above each other and share the lower one.

use super::figure::{Align, Area, Figure, Xy};
use super::scale::Scale;
use super::style::{HEADING, MARGIN, MUTED, RULE, TICK, WIDTH};

/// Room for the labels on the left, which is the same for every plot so that they line up.
const GUTTER: f64 = 66.0;

pub struct Plot {
    area: Area,
    across: Scale,
    up: Scale,
}

impl Plot {
    /// `name` is that of the upward axis, and `ticks` are those of the other.
    pub fn new(
        figure: &mut Figure,
        name: &str,
        height: f64,
        (across, up): (Scale, Scale),
        ticks: &[(f64, String)],
    ) -> Self {
        let area =
            Area::new((MARGIN + GUTTER, figure.height + 28.0), (WIDTH - 2.0 * MARGIN - GUTTER, height));
        figure.text(name, (MARGIN, area.top - 17.0), Align::Left, HEADING);
        for (share, label) in up.ticks(((height / 22.0) as usize).min(8)) {
            let y = area.bottom - share * height;
            figure.line((area.left, y), (area.right, y), 0.5, RULE);
            figure.text_if_free(&label, (area.left - 8.0, y), Align::Right, TICK);
        }
        for x in ticks.iter().map(|(share, _)| area.left + share * area.size().0) {
            figure.line((x, area.top), (x, area.bottom + 4.0), 0.5, RULE);
        }
        figure.line((area.left, area.bottom), (area.right, area.bottom), 1.0, MUTED);
        figure.height = area.bottom + 10.0;
        Self { area, across, up }
    }

    pub fn place(&self, (x, y): (f64, f64)) -> Xy {
        let (width, height) = self.area.size();
        (self.area.left + self.across.share(x) * width, self.area.bottom - self.up.share(y) * height)
    }

    /// Labels the number line below the figure's last plot.
    pub fn label(&self, figure: &mut Figure, ticks: &[(f64, String)], name: &str) {
        for (share, label) in ticks {
            let x = self.area.left + share * self.area.size().0;
            figure.text_if_free(label, (x, figure.height + 6.0), Align::Centre, TICK);
        }
        figure.text(name, (self.area.centre().0, figure.height + 27.0), Align::Centre, HEADING);
        figure.height += 37.0;
    }
}

/// The ticks of a time axis from 0, with their unit.
pub fn time_ticks(length_s: f64) -> (Vec<(f64, String)>, &'static str) {
    let (unit_s, unit) = match length_s {
        ..600.0 => (1.0, "s"),
        ..18_000.0 => (60.0, "min"),
        _ => (3600.0, "h"),
    };
    (Scale { low: 0.0, high: length_s / unit_s }.ticks(10), unit)
}
