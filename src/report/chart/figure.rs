//! A chart as a list of shapes and labels, laid out before any format is chosen.

use plotters::style::RGBColor;

use super::font::Pen;
use super::style::{MARGIN, NOTE, TITLE};
use crate::text::printable;

/// Rightward and downward from the top left corner.
pub type Xy = (f64, f64);

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub left: f64,
    pub top: f64,
    pub right: f64,
    pub bottom: f64,
}

impl Area {
    pub fn new((left, top): Xy, (width, height): Xy) -> Self {
        Self { left, top, right: left + width, bottom: top + height }
    }

    pub fn around((x, y): Xy, (width, height): Xy) -> Self {
        Self::new((x - width / 2.0, y - height / 2.0), (width, height))
    }

    pub fn size(&self) -> Xy {
        (self.right - self.left, self.bottom - self.top)
    }

    pub fn centre(&self) -> Xy {
        ((self.left + self.right) / 2.0, (self.top + self.bottom) / 2.0)
    }

    pub fn inset(&self, by: f64) -> Self {
        Self { left: self.left + by, top: self.top + by, right: self.right - by, bottom: self.bottom - by }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Centre,
    Right,
}

#[derive(Clone, Debug)]
pub struct Label {
    pub text: String,
    pub area: Area,
    pub align: Align,
    pub pen: Pen,
}

impl Label {
    /// `y` is the middle of the line.
    fn new(text: &str, (x, y): Xy, align: Align, pen: Pen) -> Self {
        let width = pen.width(text);
        let middle = match align {
            Align::Left => x + width / 2.0,
            Align::Centre => x,
            Align::Right => x - width / 2.0,
        };
        Self { text: printable(text), area: Area::around((middle, y), (width, 1.1 * pen.size)), align, pen }
    }
}

#[derive(Clone, Debug)]
pub enum Shape {
    Block(Area),
    Polygon(Vec<Xy>),
    Line { from: Xy, to: Xy, width: f64 },
    Disc { centre: Xy, radius: f64 },
}

/// Grows downward: `height` is where the next part starts.
#[derive(Clone, Debug)]
pub struct Figure {
    pub title: String,
    pub width: f64,
    pub height: f64,
    /// The shapes from back to front. The labels lie over all of them.
    pub shapes: Vec<(Shape, RGBColor)>,
    pub labels: Vec<Label>,
}

impl Figure {
    pub fn new(width: f64, title: &str, notes: &[String]) -> Self {
        let (shapes, labels) = (Vec::new(), Vec::new());
        let mut figure = Self { title: printable(title), width, height: MARGIN - 6.0, shapes, labels };
        figure.paragraph(title, TITLE);
        figure.height += 3.0;
        notes.iter().for_each(|note| figure.paragraph(note, NOTE));
        figure.height += 14.0;
        figure
    }

    fn paragraph(&mut self, text: &str, pen: Pen) {
        for line in pen.wrap(text, self.width - 2.0 * MARGIN, 6) {
            self.text(&line, (MARGIN, self.height + 0.7 * pen.size), Align::Left, pen);
            self.height += 1.4 * pen.size;
        }
    }

    pub fn text(&mut self, text: &str, at: Xy, align: Align, pen: Pen) {
        self.labels.push(Label::new(text, at, align, pen));
    }

    /// Leaves out a label that would crowd another or cross the figure's side.
    pub fn text_if_free(&mut self, text: &str, at: Xy, align: Align, pen: Pen) -> bool {
        let label = Label::new(text, at, align, pen);
        let room = Area { left: label.area.left - 4.0, right: label.area.right + 4.0, ..label.area };
        let inside = room.left >= 0.0 && room.right <= self.width;
        let free = inside && !self.labels.iter().any(|other| other.area.overlaps(&room));
        self.labels.extend(free.then_some(label));
        free
    }

    pub fn block(&mut self, area: Area, colour: RGBColor) {
        self.shapes.push((Shape::Block(area), colour));
    }

    /// A border just inside `area`.
    pub fn frame(&mut self, area: Area, width: f64, colour: RGBColor) {
        self.block(Area { bottom: area.top + width, ..area }, colour);
        self.block(Area { top: area.bottom - width, ..area }, colour);
        self.block(Area { right: area.left + width, ..area }, colour);
        self.block(Area { left: area.right - width, ..area }, colour);
    }

    pub fn polygon(&mut self, corners: Vec<Xy>, colour: RGBColor) {
        self.shapes.push((Shape::Polygon(corners), colour));
    }

    pub fn line(&mut self, from: Xy, to: Xy, width: f64, colour: RGBColor) {
        if from.0 == to.0 || from.1 == to.1 {
            let middle = ((from.0 + to.0) / 2.0, (from.1 + to.1) / 2.0);
            let size = ((to.0 - from.0).abs() + width, (to.1 - from.1).abs() + width);
            self.block(Area::around(middle, size), colour);
        } else {
            self.shapes.push((Shape::Line { from, to, width }, colour));
        }
    }

    pub fn disc(&mut self, centre: Xy, radius: f64, colour: RGBColor) {
        self.shapes.push((Shape::Disc { centre, radius }, colour));
    }
}
