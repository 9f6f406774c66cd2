//! `grid`: every point once, shuffled so that drift in the machine favours no knob value. The points
//! of one launch stay together.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::History;
use crate::space::Point;

pub fn order(history: &History, seed: u64) -> Vec<Point> {
    let mut order: Vec<Point> = history.space.points().collect();
    order.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    let mut launches = HashMap::new();
    for point in std::iter::once(history.space.baseline()).chain(&order) {
        let next = launches.len();
        launches.entry(history.launch_of(point)).or_insert(next);
    }
    order.sort_by_cached_key(|point| launches[&history.launch_of(point)]);
    order
}
