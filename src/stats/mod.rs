//! Estimates with intervals, and the sequential test of a gain.

mod estimate;
pub mod paired;

pub use estimate::{Rate, half_width, interpolate, joint_margin, mean, median, standard_deviation, student};
