//! Maps numbers to positions along an axis, and picks the round ones to label.

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

use crate::figures;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
}

impl Scale {
    /// A scale from the least of `values` to the greatest, which is never empty.
    pub fn spanning(values: impl IntoIterator<Item = f64>) -> Self {
        let finite = values.into_iter().filter(|value| value.is_finite());
        let (low, high) = finite.fold((f64::MAX, f64::MIN), |(low, high), v| (low.min(v), high.max(v)));
        match high - low {
            span if span < 0.0 => Self { low: 0.0, high: 1.0 },
            _ if low == 0.0 && high == 0.0 => Self { low, high: 1.0 },
            span if span <= 1e-4 * high.abs() => {
                Self { low: low - 0.05 * low.abs(), high: high + 0.05 * high.abs() }
            }
            _ => Self { low, high },
        }
    }

    /// A scale from 0 to a little above the greatest of `values`.
    pub fn from_zero(values: impl IntoIterator<Item = f64>) -> Self {
        Self { low: 0.0, high: 1.05 * Self::spanning(values.into_iter().chain([0.0])).high }
    }

    /// This scale with a little room at each end.
    pub fn padded(self) -> Self {
        let room = 0.05 * (self.high - self.low);
        Self { low: self.low - room, high: self.high + room }
    }

    pub fn share(&self, value: f64) -> f64 {
        let share = (value - self.low) / (self.high - self.low);
        if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }

    /// At most `most` round values, each as its share and its label.
    pub fn ticks(&self, most: usize) -> Vec<(f64, String)> {
        // plotters' search for a step does not end on a range of extreme magnitude.
        let unit = 10f64.powf((self.high - self.low).log10().floor());
        let range = self.low / unit..self.high / unit;
        if !(range.start.is_finite() && range.end.is_finite()) {
            return Vec::new();
        }
        let values = RangedCoordf64::from(range).key_points(most).into_iter().map(|value| value * unit);
        values.map(|value| (self.share(value), figures::tick(value))).collect()
    }
}
