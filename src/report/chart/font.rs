//! The embedded font: how wide a text is, how to make it fit, and its pixels.

use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, Glyph, PxScale, ScaleFont};
use plotters::style::RGBColor;

use crate::text::printable;

/// The fonts named in SVG, which embeds none. The fallbacks are no wider than DejaVu Sans.
pub const FAMILY: &str = "DejaVu Sans, Verdana, sans-serif";
const ELLIPSIS: char = '…';

static FACES: LazyLock<[FontRef; 2]> = LazyLock::new(|| {
    [dejavu::sans::regular(), dejavu::sans::bold()]
        .map(|bytes| FontRef::try_from_slice(bytes).expect("the embedded font is valid"))
});

/// How a text is set.
#[derive(Clone, Copy, Debug)]
pub struct Pen {
    /// The em, in the figure's units.
    pub size: f64,
    pub bold: bool,
    pub colour: RGBColor,
}

impl Pen {
    pub fn coloured(self, colour: RGBColor) -> Self {
        Self { colour, ..self }
    }

    fn face(self) -> &'static FontRef<'static> {
        &FACES[usize::from(self.bold)]
    }

    /// The glyphs of `text` from `start` on its baseline, and where they end.
    fn set(self, text: &str, start: (f32, f32)) -> (Vec<Glyph>, f32) {
        let face = self.face();
        let per_em = face.height_unscaled() / face.units_per_em().unwrap_or(1.0);
        let font = face.as_scaled(PxScale::from(self.size as f32 * per_em));
        let (mut glyphs, mut x) = (Vec::<Glyph>::new(), start.0);
        for id in printable(text).chars().map(|c| font.glyph_id(c)) {
            x += glyphs.last().map_or(0.0, |last| font.kern(last.id, id));
            glyphs.push(id.with_scale_and_position(font.scale(), (x, start.1)));
            // In SVG a browser finds the missing glyph in another font, and Chinese ones are square.
            x += if id.0 == 0 { self.size as f32 } else { font.h_advance(id) };
        }
        (glyphs, x)
    }

    pub fn width(self, text: &str) -> f64 {
        f64::from(self.set(text, (0.0, 0.0)).1)
    }

    pub fn widest(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> f64 {
        texts.into_iter().map(|text| self.width(text.as_ref())).fold(0.0, f64::max)
    }

    /// `text`, less its middle if it is too wide: long names mostly differ at an end.
    pub fn fit(self, text: &str, width: f64) -> String {
        if self.width(text) <= width {
            return text.to_owned();
        }
        let chars: Vec<char> = text.chars().collect();
        let cut = |kept: usize| -> String {
            let (head, tail) = (&chars[..kept.div_ceil(2)], &chars[chars.len() - kept / 2..]);
            head.iter().chain(&[ELLIPSIS]).chain(tail).collect()
        };
        let counts: Vec<usize> = (1..chars.len()).collect();
        cut(counts.partition_point(|&kept| self.width(&cut(kept)) <= width))
    }

    /// At most `most` lines of at most `width`, broken after spaces and hyphens.
    pub fn wrap(self, text: &str, width: f64, most: usize) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        for word in printable(text).split_inclusive([' ', '-']) {
            let full = lines.len() == most;
            match lines.last_mut() {
                Some(line) if full || self.width(format!("{line}{word}").trim_end()) <= width => {
                    line.push_str(word);
                }
                _ => lines.push(word.to_owned()),
            }
        }
        lines.iter().map(|line| self.fit(line.trim_end(), width)).collect()
    }

    /// Gives `plot` each inked pixel with its coverage. plotters' own rasteriser drops each
    /// glyph's left bearing, which spaces the letters unevenly.
    pub fn ink(self, text: &str, start: (f64, f64), mut plot: impl FnMut((i32, i32), f64)) {
        let (glyphs, _) = self.set(text, (start.0 as f32, start.1.round() as f32));
        for outline in glyphs.into_iter().filter_map(|glyph| self.face().outline_glyph(glyph)) {
            let corner = outline.px_bounds().min;
            outline.draw(|x, y, coverage| {
                if coverage > 0.01 {
                    let pixel = (corner.x as i32 + x as i32, corner.y as i32 + y as i32);
                    plot(pixel, f64::from(coverage.min(1.0)));
                }
            });
        }
    }
}
