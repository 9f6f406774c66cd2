//! The values that the default space offers, for the knobs whose list takes some working out.

use super::row::Situation;
use crate::space::Value;

const WORKERS: [i64; 15] = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128];
/// This many workers are offered however few the cores, since one that waits on storage needs no core.
const WORKERS_ON_ANY_MACHINE: i64 = 32;
/// A batch size is offered only if it leaves an epoch this many batches.
const FEWEST_BATCHES: u64 = 4;

/// Values as a user would type them.
pub fn listed(words: &[&str]) -> Vec<Value> {
    words.iter().map(|word| Value::parse(word)).collect()
}

pub fn off_and_on(_: &Situation) -> Vec<Value> {
    vec![false.into(), true.into()]
}

/// No candidates: the knob is searched only when the user lists values for it.
pub fn none(_: &Situation) -> Vec<Value> {
    Vec::new()
}

pub fn workers(situation: &Situation) -> Vec<Value> {
    let most = WORKERS_ON_ANY_MACHINE.max(2 * situation.cores_per_rank);
    WORKERS.into_iter().filter(|&count| count <= most).map(Value::Int).collect()
}

pub fn threads(situation: &Situation) -> Vec<Value> {
    let most = if situation.cuda { 1 } else { situation.cores_per_rank };
    (0..16).map(|power| 1 << power).take_while(|&count| count < most).chain([most]).map(Value::Int).collect()
}

pub fn batch_sizes(situation: &Situation) -> Vec<Value> {
    let size = situation.current.as_int().unwrap_or(0);
    let leaves_enough_batches = |other: i64| {
        situation.samples_per_rank.is_none_or(|samples| other as u64 * FEWEST_BATCHES <= samples)
    };
    // A GPU can need a much larger batch to be kept busy, and a CPU does not.
    let sizes = [size / 2, size * 2].into_iter().chain(situation.cuda.then_some(size * 4));
    sizes
        .filter(|&other| other > 1 && (other < size || leaves_enough_batches(other)))
        .map(Value::Int)
        .collect()
}
