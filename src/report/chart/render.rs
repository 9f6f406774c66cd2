//! Draws a figure with plotters, as PNG or SVG.

use anyhow::{Result, anyhow};
use plotters::prelude::{BitMapBackend, Color, DrawingBackend, FontStyle, IntoFont, SVGBackend, TextStyle};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::figure::{Align, Figure, Shape, Xy};
use super::font::{self, Pen};
use super::style::PAPER;

/// Pixels per unit: sharp on a dense screen, and about 240 dpi across a page.
const SCALE: f64 = 2.0;
/// plotters divides a size by this to get SVG's `font-size`.
const SVG_SIZE_PER_EM: f64 = 1.24;
/// The distance from the middle of a line of digits down to its baseline, in ems.
const BASELINE: f64 = 0.36;

fn pixel((x, y): Xy) -> (i32, i32) {
    ((x * SCALE).round() as i32, (y * SCALE).round() as i32)
}

fn pixel_size(figure: &Figure) -> (u32, u32) {
    let (width, height) = pixel((figure.width, figure.height));
    (width.unsigned_abs(), height.unsigned_abs())
}

fn failure(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot draw a chart: {error}")
}

fn draw_shapes(backend: &mut impl DrawingBackend, figure: &Figure) -> Result<()> {
    for (shape, colour) in &figure.shapes {
        let drawn = match shape {
            Shape::Block(area) => backend.draw_rect(
                pixel((area.left, area.top)),
                pixel((area.right, area.bottom)),
                colour,
                true,
            ),
            Shape::Polygon(corners) => backend.fill_polygon(corners.iter().copied().map(pixel), colour),
            Shape::Line { from, to, width } => {
                let stroke = colour.stroke_width((width * SCALE).round().max(1.0) as u32);
                backend.draw_line(pixel(*from), pixel(*to), &stroke)
            }
            Shape::Disc { centre, radius } => {
                backend.draw_circle(pixel(*centre), (radius * SCALE).round() as u32, colour, true)
            }
        };
        drawn.map_err(failure)?;
    }
    Ok(())
}

/// `stamp` is stored as a comment near the start of the file.
pub fn png(figure: &Figure, stamp: &str) -> Result<Vec<u8>> {
    let (width, height) = pixel_size(figure);
    let mut pixels = vec![u8::MAX; 3 * width as usize * height as usize];
    let mut backend = BitMapBackend::with_buffer(&mut pixels, (width, height));
    draw_shapes(&mut backend, figure)?;
    for label in &figure.labels {
        let start = (label.area.left * SCALE, (label.area.centre().1 + BASELINE * label.pen.size) * SCALE);
        Pen { size: label.pen.size * SCALE, ..label.pen }.ink(&label.text, start, |at, coverage| {
            // A bitmap in memory cannot fail.
            let _ = backend.draw_pixel(at, label.pen.colour.mix(coverage).to_backend_color());
        });
    }
    drop(backend);
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.set_filter(png::Filter::Up);
    encoder.add_itxt_chunk("Comment".to_owned(), stamp.to_owned())?;
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(bytes)
}

pub fn svg(figure: &Figure) -> Result<String> {
    let mut text = String::new();
    let mut backend = SVGBackend::with_string(&mut text, pixel_size(figure));
    backend.draw_rect((0, 0), pixel((figure.width, figure.height)), &PAPER, true).map_err(failure)?;
    draw_shapes(&mut backend, figure)?;
    for label in &figure.labels {
        let (x, y) = label.area.centre();
        let (x, side) = match label.align {
            Align::Left => (label.area.left, HPos::Left),
            Align::Centre => (x, HPos::Center),
            Align::Right => (label.area.right, HPos::Right),
        };
        let weight = if label.pen.bold { FontStyle::Bold } else { FontStyle::Normal };
        let face = (font::FAMILY, label.pen.size * SCALE * SVG_SIZE_PER_EM, weight).into_font();
        let style = TextStyle::from(face).color(&label.pen.colour).pos(Pos::new(side, VPos::Center));
        backend.draw_text(&label.text, &style, pixel((x, y + 0.1 * label.pen.size))).map_err(failure)?;
    }
    backend.present().map_err(failure)?;
    drop(backend);
    Ok(text)
}
