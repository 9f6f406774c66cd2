//! torchvision's usual training transforms: random resized crop, horizontal flip and normalisation.

use anyhow::Result;
use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x4;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::decode::Pixels;

/// ImageNet's statistics.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The random choices for one sample.
#[derive(Clone, Copy, Debug)]
pub struct Crop {
    left: u32,
    top: u32,
    width: u32,
    height: u32,
    flip: bool,
}

impl Crop {
    /// Draws a crop as `RandomResizedCrop` does: 8% to 100% of the area, with sides from 3:4 to 4:3.
    pub fn draw(full_width: u32, full_height: u32, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let flip = random.random();
        let widest = (4.0_f64 / 3.0).ln();
        for _ in 0..10 {
            let area = f64::from(full_width) * f64::from(full_height) * random.random_range(0.08..1.0);
            let ratio = random.random_range(-widest..widest).exp();
            let (width, height) =
                ((area * ratio).sqrt().round() as u32, (area / ratio).sqrt().round() as u32);
            if (1..=full_width).contains(&width) && (1..=full_height).contains(&height) {
                let left = random.random_range(0..=full_width - width);
                return Self {
                    left,
                    top: random.random_range(0..=full_height - height),
                    width,
                    height,
                    flip,
                };
            }
        }
        let (width, height) = (full_width.min(full_height * 4 / 3), full_height.min(full_width * 4 / 3));
        Self { left: (full_width - width) / 2, top: (full_height - height) / 2, width, height, flip }
    }

    /// How many of the image's rows it takes to cover the crop.
    pub fn bottom(self) -> u32 {
        self.top + self.height
    }
}

/// Applies crops, reusing its buffers.
pub struct Transform {
    size: usize,
    channels_last: bool,
    resizer: Resizer,
    /// One word per pixel, so that taking a channel is a shift that the compiler vectorises.
    resized: Vec<u32>,
}

impl Transform {
    pub fn new(size: usize, channels_last: bool) -> Self {
        Self { size, channels_last, resizer: Resizer::new(), resized: vec![0; size * size] }
    }

    /// Fills all of `out`, which holds three values per pixel.
    pub fn apply(&mut self, pixels: &Pixels, crop: Crop, out: &mut [f32]) -> Result<()> {
        let side = self.size as u32;
        let image = TypedImageRef::<U8x4>::from_buffer(pixels.width, pixels.height, &pixels.bytes)?;
        let source = TypedCroppedImage::from_ref(&image, crop.left, crop.top, crop.width, crop.height)?;
        let mut target =
            TypedImage::<U8x4>::from_buffer(side, side, bytemuck::cast_slice_mut(&mut self.resized))?;
        let bilinear = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        self.resizer.resize_typed(&source, &mut target, &bilinear.use_alpha(false))?;
        if crop.flip {
            self.resized.chunks_exact_mut(self.size).for_each(<[u32]>::reverse);
        }

        let gain = DEVIATION.map(|deviation| 1.0 / (255.0 * deviation));
        let shift = [0, 1, 2].map(|channel| -MEAN[channel] / DEVIATION[channel]);
        let value =
            |pixel: u32, c: usize| ((u32::from_le(pixel) >> (8 * c)) & 255) as f32 * gain[c] + shift[c];
        if self.channels_last {
            for (out, &pixel) in out.as_chunks_mut().0.iter_mut().zip(&self.resized) {
                *out = [value(pixel, 0), value(pixel, 1), value(pixel, 2)];
            }
        } else {
            for (channel, plane) in out.chunks_exact_mut(self.resized.len()).take(3).enumerate() {
                plane.iter_mut().zip(&self.resized).for_each(|(out, &pixel)| *out = value(pixel, channel));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crops_stay_inside_images_of_any_shape() {
        for (width, height) in [(1, 1), (1, 500), (500, 1), (3, 2), (400, 533), (4000, 30)] {
            for crop in (0..500).map(|seed| Crop::draw(width, height, seed)) {
                assert!(crop.width > 0 && crop.left + crop.width <= width, "{crop:?}");
                assert!(crop.height > 0 && crop.bottom() <= height, "{crop:?}");
            }
        }
    }

    #[test]
    fn crops_cover_the_range_of_areas_and_half_are_flipped() {
        let crops: Vec<Crop> = (0..2000).map(|seed| Crop::draw(100, 100, seed)).collect();
        let areas = || crops.iter().map(|crop| crop.width * crop.height);
        assert!((750..900).contains(&areas().min().unwrap()) && areas().max().unwrap() > 9500);
        assert!((900..1100).contains(&crops.iter().filter(|crop| crop.flip).count()));
    }

    #[test]
    fn the_crop_is_flipped_and_normalised_in_either_layout() {
        let colour = |x: usize, y: usize| [20 * x as u8, 30 * y as u8, 200, 0];
        let bytes = (0..24).flat_map(|at| colour(at % 6, at / 6)).collect();
        let pixels = Pixels { width: 6, height: 4, bytes };
        for (flip, channels_last) in [(false, false), (true, false), (true, true)] {
            let mut out = [f32::NAN; 12];
            let crop = Crop { left: 3, top: 1, width: 2, height: 2, flip };
            Transform::new(2, channels_last).apply(&pixels, crop, &mut out).unwrap();
            for (at, got) in out.into_iter().enumerate() {
                let (channel, pixel) = if channels_last { (at % 3, at / 3) } else { (at / 4, at % 4) };
                let source = colour(if flip { 4 - pixel % 2 } else { 3 + pixel % 2 }, 1 + pixel / 2);
                let expected = (f32::from(source[channel]) / 255.0 - MEAN[channel]) / DEVIATION[channel];
                assert!((got - expected).abs() < 1e-5, "{at}: {got} for {expected}");
            }
        }
    }
}
