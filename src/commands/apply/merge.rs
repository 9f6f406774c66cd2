//! Makes an edit in a file whose other lines have changed since the edit was written.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// `now`, with the changes that lead from `from` to `to`. `None` if both have changed the same line.
pub(super) fn merged(from: &[u8], to: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    let [from, to, now] =
        [from, to, now].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let mut replacements = [differences(&from, &to), differences(&from, &now)].concat();
    replacements.sort_by_key(|(old, _)| (old.start, old.end));
    let (mut text, mut done) = (Vec::new(), 0);
    for (old, new) in replacements {
        text.extend(from.get(done..old.start)?.concat());
        text.extend(new);
        done = old.end;
    }
    text.extend(from[done..].concat());
    Some(text)
}

/// Each run of old lines that is replaced, and the text that replaces it.
fn differences<'a>(old: &[&'a [u8]], new: &[&'a [u8]]) -> Vec<(Range<usize>, Vec<u8>)> {
    let operations = capture_diff_slices(Algorithm::Patience, old, new);
    let changes = operations.iter().filter(|operation| operation.tag() != DiffTag::Equal);
    changes.map(|change| (change.old_range(), new[change.new_range()].concat())).collect()
}
