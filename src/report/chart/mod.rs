//! Draws the numbers of `series` as charts.

mod effects;
mod figure;
pub mod files;
mod font;
mod heatmap;
mod marks;
mod panels;
mod path;
mod plot;
mod quality;
pub mod render;
mod rows;
mod scale;
mod scatter;
mod step_time;
mod style;
mod surface;
mod timeline;

use anyhow::Result;

use super::series::{self, Choice, Landscape, Slice, views};
use super::{Report, endurance, surface_csv};
use figure::Figure;

const LONGEST_SLUG: usize = 24;

pub struct Chart {
    /// The file's name without its extension.
    pub name: String,
    pub figure: Figure,
    /// The numbers behind a surface.
    pub csv: Option<Vec<u8>>,
}

/// Every chart that has something to show, in the order in which to read them.
pub fn all(report: &Report, choice: &Choice) -> Result<Vec<Chart>> {
    let (landscape, summary) = (Landscape::new(report), &report.summary);
    let (knobs, unit) = (series::effects::of_all_knobs(&landscape), summary.rate_unit);
    let view = views::choose(landscape.space(), &knobs, choice)?;
    let mut charts: Vec<Chart> = Vec::new();
    let mut add = |name: &str, figure: Option<Figure>, csv: Option<Vec<u8>>| {
        charts.extend(figure.map(|figure| Chart { name: name.to_owned(), figure, csv }));
    };
    add("quality", series::quality::of(report).map(|curves| quality::draw(&curves)), None);
    for source in endurance::sources(report) {
        let verify = summary.verify.as_ref().filter(|_| source.name == "verify");
        let curves = series::timeline::of(source.timeline);
        add(source.name, curves.map(|curves| timeline::draw(&curves, source.rate_unit, verify)), None);
    }
    add("path", path::draw(&series::path::stops(&landscape), unit), None);
    add(
        "step-time",
        series::step_time::of(report).map(|times| step_time::draw(&times, &summary.device)),
        None,
    );
    if report.record.diagnosis_only {
        return Ok(charts);
    }
    add("effects", effects::draw(landscape.space(), &knobs), None);
    if let Some(slice) = view.map(|view| Slice::new(&landscape, view)) {
        let name = slice.knobs().into_iter().map(slug).collect::<Vec<_>>().join("-");
        if let Some(y) = slice.y.as_ref().filter(|y| y.is_ordered && slice.x.is_ordered) {
            let figure = surface::draw(&slice, y, unit);
            add(&format!("surface-{name}"), Some(figure), Some(surface_csv::of(&slice, y, unit)?));
        }
        add(&format!("heatmap-{name}"), Some(heatmap::draw(&slice, unit)), None);
    }
    add("memory", series::scatter::memory(&landscape).map(|dots| scatter::draw(&dots, unit)), None);
    add("progress", series::scatter::progress(&landscape).map(|dots| scatter::draw(&dots, unit)), None);
    Ok(charts)
}

/// A knob's name as part of a file's, in characters that every file system stores as they are.
fn slug(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    name.chars().take(LONGEST_SLUG).map(safe).collect()
}
