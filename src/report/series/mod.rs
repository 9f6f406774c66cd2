//! The numbers behind each chart, apart from its drawing.

pub mod effects;
mod landscape;
pub mod path;
pub mod quality;
pub mod scatter;
mod slice;
pub mod step_time;
pub mod timeline;
pub mod views;

pub use landscape::{Caveat, Cell, Landscape};
pub use slice::{Panel, Slice, SliceAxis};
pub use views::Choice;

/// At most `most` of `levels`, evenly spread and in order, with those of `keep` that are there.
fn thinned(levels: Vec<usize>, most: usize, keep: &[usize]) -> Vec<usize> {
    if levels.len() <= most {
        return levels;
    }
    let spread = most - keep.len();
    let even = (0..spread).map(|index| levels[index * (levels.len() - 1) / (spread - 1)]);
    let mut kept: Vec<usize> = even.chain(keep.iter().copied().filter(|l| levels.contains(l))).collect();
    kept.sort_unstable();
    kept.dedup();
    kept
}
