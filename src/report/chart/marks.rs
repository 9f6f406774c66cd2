//! The symbols that mean the same in every chart, and the legend that explains them.

use std::f64::consts::PI;

use plotters::style::RGBColor;

use super::figure::{Align, Area, Figure, Xy};
use super::style::{INK, MARGIN, NOTE, PAPER, VERMILION, pale};

const HATCH_PITCH: f64 = 10.0;
const LEGEND_LINE: f64 = 17.0;

#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// A star.
    Best,
    /// A diamond.
    Baseline,
    /// A cross.
    Failed,
    /// Something measured.
    Dot(RGBColor),
    /// Something estimated.
    Ring(RGBColor),
    Filled(RGBColor),
    Hatched(RGBColor),
    /// A character that stands beside a number.
    Sign(&'static str),
}

/// A star, or with `waist` 1 a regular polygon.
fn star((x, y): Xy, radius: f64, corners: u32, waist: f64) -> Vec<Xy> {
    let corner = |index: u32| {
        let reach = if index.is_multiple_of(2) { radius } else { radius * waist };
        let angle = 2.0 * PI * f64::from(index) / f64::from(corners);
        (x + reach * angle.sin(), y - reach * angle.cos())
    };
    (0..corners).map(corner).collect()
}

impl Figure {
    /// `size` is about the mark's radius.
    pub fn mark(&mut self, mark: Mark, (x, y): Xy, size: f64) {
        let swatch = Area::around((x, y), (3.6 * size, 2.6 * size));
        match mark {
            Mark::Best => {
                self.polygon(star((x, y), 1.7 * size + 2.6, 10, 0.48), PAPER);
                self.polygon(star((x, y), 1.7 * size, 10, 0.45), VERMILION);
            }
            Mark::Baseline => {
                self.polygon(star((x, y), 1.35 * size + 1.0, 4, 1.0), INK);
                self.polygon(star((x, y), 1.35 * size - 1.2, 4, 1.0), PAPER);
            }
            Mark::Failed => {
                self.line((x - size, y - size), (x + size, y + size), 0.45 * size, VERMILION);
                self.line((x - size, y + size), (x + size, y - size), 0.45 * size, VERMILION);
            }
            Mark::Dot(colour) => self.disc((x, y), size, colour),
            Mark::Ring(colour) => {
                self.disc((x, y), size, colour);
                self.disc((x, y), 0.65 * size, PAPER);
            }
            Mark::Filled(colour) => self.block(swatch, colour),
            Mark::Hatched(colour) => self.hatch(swatch, colour),
            Mark::Sign(sign) => self.text(sign, (x, y), Align::Centre, NOTE.coloured(INK)),
        }
    }

    /// When one place is both, the star lies inside a larger diamond.
    pub fn landmarks(&mut self, baseline: Option<Xy>, best: Option<Xy>) {
        let size = if baseline == best { 9.0 } else { 5.0 };
        baseline.into_iter().for_each(|at| self.mark(Mark::Baseline, at, size));
        best.into_iter().for_each(|at| self.mark(Mark::Best, at, 5.5));
    }

    /// `colour` with pale stripes.
    pub fn hatch(&mut self, area: Area, colour: RGBColor) {
        self.block(area, colour);
        let (width, height) = area.size();
        for stripe in 1..((width + height) / HATCH_PITCH).ceil() as u32 {
            let along = f64::from(stripe) * HATCH_PITCH;
            let from = (area.left + (along - height).max(0.0), area.top + along.min(height));
            let to = (area.left + along.min(width), area.top + (along - width).max(0.0));
            self.line(from, to, 1.5, pale(colour, 0.6));
        }
    }

    /// Ends the figure.
    pub fn legend(&mut self, keys: &[(Mark, impl AsRef<str>)]) {
        let (indent, right) = (24.0, self.width - MARGIN);
        let (mut x, mut y) = (MARGIN, self.height + LEGEND_LINE);
        for (mark, meaning) in keys {
            let lines = NOTE.wrap(meaning.as_ref(), right - MARGIN - indent, 2);
            if x > MARGIN && (lines.len() > 1 || x + indent + NOTE.widest(&lines) > right) {
                (x, y) = (MARGIN, y + LEGEND_LINE + 3.0);
            }
            self.mark(*mark, (x + 9.0, y), 4.5);
            for (index, line) in lines.iter().enumerate() {
                y += if index > 0 { LEGEND_LINE } else { 0.0 };
                self.text(line, (x + indent, y), Align::Left, NOTE);
            }
            x = if lines.len() > 1 { right } else { x + indent + NOTE.widest(&lines) + 20.0 };
        }
        self.height = if keys.is_empty() { self.height } else { y } + MARGIN;
    }
}
