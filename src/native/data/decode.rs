//! Image files to 8-bit pixels, with the format taken from the content.
//!
//! The result is that of Pillow's `convert("RGB")`, which ignores transparency, colour profiles and
//! EXIF rotation, except that 16-bit grey is scaled and not clipped.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageReader};
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use crate::fault;

const MAX_PIXELS: u64 = 128_000_000;
const MAX_FILE_BYTES: u64 = 512 << 20;

/// Rows of red, green, blue and one unused byte: SIMD resizes four bytes faster than three.
#[derive(Clone, Default)]
pub struct Pixels {
    pub width: u32,
    pub height: u32,
    pub bytes: Vec<u8>,
}

/// Decodes one file after another into the same buffers.
#[derive(Default)]
pub struct Decoder {
    file: Vec<u8>,
    pixels: Pixels,
}

impl Decoder {
    pub fn whole(&mut self, path: &Path) -> Result<Pixels> {
        let mut pixels = self.top(path, |_, height| height)?.clone();
        pixels.bytes.truncate(pixels.width as usize * pixels.height as usize * 4);
        pixels.bytes.shrink_to_fit();
        Ok(pixels)
    }

    /// Decodes at least as many rows as `rows` asks for, given the width and the height. The
    /// bytes after them mean nothing.
    pub fn top(&mut self, path: &Path, rows: impl Fn(u32, u32) -> u32) -> Result<&Pixels> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        ensure!(length > 0, "the file is empty");
        ensure!(length <= MAX_FILE_BYTES, "the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        self.file.resize(length as usize, 0);
        (&file).read_exact(&mut self.file)?;
        fault::catch(|| {
            if self.file.starts_with(&[0xff, 0xd8]) && jpeg(&self.file, &mut self.pixels, rows)? {
                return Ok(());
            }
            self.pixels = any_format(&self.file)?;
            Ok(())
        })?;
        Ok(&self.pixels)
    }
}

pub fn has_image_header(path: &Path) -> bool {
    let mut start = [0; 32];
    // The signature comes first, since a decoder may read all of a large file to find its size.
    File::open(path).and_then(|mut file| file.read(&mut start)).is_ok()
        && image::guess_format(&start).is_ok()
        && fault::catch(|| Ok(ImageReader::open(path)?.with_guessed_format()?.into_dimensions()?)).is_ok()
}

fn check_size(width: u32, height: u32) -> Result<()> {
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, "the image has no pixels");
    ensure!(
        pixels <= MAX_PIXELS,
        "{width}x{height} is over the limit of {} megapixels",
        MAX_PIXELS / 1_000_000
    );
    Ok(())
}

/// Decodes a JPEG file only as far down as needed. Returns false for a rare colour space.
///
/// That takes 0.37 ms for a photo, against 0.43 ms for all of it and 0.46 ms for a crop by libjpeg-turbo.
fn jpeg(file: &[u8], pixels: &mut Pixels, rows: impl Fn(u32, u32) -> u32) -> Result<bool> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(file), options.jpeg_set_out_colorspace(ColorSpace::RGBA));
    decoder.decode_headers()?;
    if !matches!(decoder.input_colorspace(), Some(ColorSpace::YCbCr | ColorSpace::Luma)) {
        return Ok(false);
    }
    let (width, height) = decoder.dimensions().context("the header has no size")?;
    (pixels.width, pixels.height) = (width as u32, height as u32);
    check_size(pixels.width, pixels.height)?;
    let stride = 4 * width;
    if pixels.bytes.len() < stride * height {
        pixels.bytes.resize(stride * height, 0);
    }
    let rows = rows(pixels.width, pixels.height) as usize;
    let mut session = decoder.scanline_output();
    while session.output_scanline() < rows {
        let rest = &mut pixels.bytes[session.output_scanline() * stride..height * stride];
        if !matches!(session.read_scanlines(rest, stride)?, ScanlineReadStatus::RowsProcessed { rows: 1.. }) {
            bail!("the file is cut short");
        }
    }
    Ok(true)
}

fn any_format(file: &[u8]) -> Result<Pixels> {
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    ensure!(reader.format().is_some(), "not a JPEG, PNG, WebP, BMP, TIFF, GIF or PNM image");
    let decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    Ok(Pixels { width, height, bytes: DynamicImage::from_decoder(decoder)?.into_rgba8().into_raw() })
}
