//! Divides this machine's cores among the devices that run trials at the same time.

use std::fs;

use anyhow::Result;

use crate::error::bad_input;
use crate::platform;

/// Equal shares of the `usable` cores, as lists of the system's numbers.
pub fn share_cores(slots: usize, usable: usize) -> Result<Vec<Vec<usize>>> {
    let allowed = platform::allowed_cores()
        .ok_or_else(|| bad_input!("this system cannot keep a trial to some of its cores; give one device"))?;
    let number = |core: usize, file: &str| -> Option<usize> {
        let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/topology/{file}")).ok()?;
        text.trim().split([',', '-']).next()?.parse().ok()
    };
    let place = |core| (number(core, "physical_package_id"), number(core, "thread_siblings_list"));
    divide(allowed, slots, usable, place).ok_or_else(|| {
        bad_input!("{slots} devices need a core each, and only {usable} can be used here; list fewer devices")
    })
}

/// Hardware threads with the same `place` belong to one physical core, on which two trials would slow
/// each other. Such threads go to different slots only if there are too few physical cores.
fn divide<P: Ord>(
    mut allowed: Vec<usize>,
    slots: usize,
    usable: usize,
    place: impl Fn(usize) -> P,
) -> Option<Vec<Vec<usize>>> {
    allowed.sort_by_cached_key(|&core| place(core));
    let siblings = allowed.chunk_by(|&a, &b| place(a) == place(b)).map(<[_]>::len).max()?;
    let each = usable.min(allowed.len()) / slots;
    let each = if each >= siblings { each - each % siblings } else { each };
    let stride = if allowed.len() / slots >= siblings { each.max(siblings) } else { each };
    (each > 0).then(|| allowed.chunks(stride).take(slots).map(|share| share[..each].to_vec()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_equal_and_keep_the_threads_of_a_core_together() {
        let shares = |slots, usable| divide((0..8).collect(), slots, usable, |thread| thread % 4);
        assert_eq!(shares(2, 8).unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(shares(2, 6).unwrap(), [[0, 4], [1, 5]]);
        assert_eq!(shares(2, 2).unwrap(), [[0], [1]]);
        assert_eq!(shares(5, 8).unwrap(), [[0], [4], [1], [5], [2]]);
        assert_eq!(shares(3, 2), None);
    }
}
