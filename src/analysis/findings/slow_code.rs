//! The findings about slow code that the user has to rewrite: its line, the gain on offer and the rewrite.

use super::finding;
use crate::analysis::hot_lines::{Place, SlowCode};
use crate::figures::percent;
use crate::protocol::profile::FaultKind;
use crate::protocol::trial::Finding;

/// The profile cannot tell a larger share from this one.
const LARGEST_SHARE: f64 = 0.99;

pub fn of(code: &SlowCode) -> Finding {
    let Place { site, loop_site, component, .. } = &code.places[0];
    let within = component.as_ref().map(|component| format!(", in {component},")).unwrap_or_default();
    let (cause, rewrite) = match code.kind {
        FaultKind::ElementLoop => (
            format!(
                "The Python loop at {}{within} takes one element or row of an array at a time{}.",
                code.places[0].start(),
                loop_site
                    .as_ref()
                    .filter(|&start| start != site)
                    .map(|_| format!(" ({site})"))
                    .unwrap_or_default()
            ),
            "Use one tensor operation on the whole array instead: index with tensors, as in \
             `table[rows][:, columns]`, broadcast, as in `a[:, None] == b[None, :]`, or choose with `torch.where`.",
        ),
        FaultKind::ArrayList => (
            format!(
                "{site}{within} makes a tensor from a list of NumPy arrays, which torch copies number by number."
            ),
            "Join them first: `torch.from_numpy(np.stack(arrays))`, with `.to(dtype)` if the line sets a type.",
        ),
        FaultKind::CopiedAverage => (
            format!("{site}{within} makes new copies of the weights to update their moving average."),
            "Copy the model once before training, and update that copy in place under `torch.no_grad()`: \
             `torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 1 - decay)`. Do the same \
             for any floating-point buffers that you average.",
        ),
    };
    let others: Vec<&str> = code.places[1..].iter().map(Place::start).collect();
    let also = match code.kind {
        _ if others.is_empty() => String::new(),
        FaultKind::CopiedAverage => format!(" The update also runs {}.", others.join(", ")),
        FaultKind::ElementLoop | FaultKind::ArrayList => {
            format!(" The same happens at {}.", others.join(", "))
        }
    };
    // This is no upper limit, since the rest of the step may gain too from the caches that it then has to itself.
    let gain = 1.0 / (1.0 - code.share.min(LARGEST_SHARE));
    let cost = format!(
        "That takes {} of a step, so training could run about {gain:.1}x as fast.",
        percent(code.share)
    );
    finding(code.kind.into(), format!("{cause}{also} {cost} {rewrite}"))
}
