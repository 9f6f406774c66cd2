//! Decides what to try after a failed proof: the same changes written another way, or fewer of them.

use crate::analysis::proof::{Fault, FaultKind, Proof};
use crate::analysis::winners;
use crate::journal::Attempt;
use crate::protocol::patch::Patch;
use crate::protocol::trial::VALIDATION_PREFIX;
use crate::space::{Config, Point, Space, Stage, knob};
use crate::sweep::session::Session;

/// Stands for the options of the validation loaders, among the names of knobs.
pub const VALIDATION: &str = "validation.num_workers";

/// The changes that a patch is to make, and how they are to be written.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub config: Config,
    pub attempt: Attempt,
}

impl From<&Proof<'_>> for Candidate {
    fn from(proof: &Proof) -> Self {
        Self { config: proof.patched.config.clone(), attempt: proof.attempt.clone() }
    }
}

impl Candidate {
    pub fn new(finalist: Config, validation: Config) -> Self {
        let attempt = Attempt { finalist: finalist.clone(), validation, ..Attempt::default() };
        Self { config: finalist, attempt }
    }

    /// `None` if nothing is left to try.
    pub fn narrowed(mut self, session: &Session, patch: &Patch, fault: &Fault) -> Option<Self> {
        let may_be_an_option = !matches!(
            fault.kind,
            FaultKind::NoOriginal
                | FaultKind::Guard(_)
                | FaultKind::Rounding(_)
                | FaultKind::Memory { .. }
                | FaultKind::NoGain
        );
        if may_be_an_option && !patch.by_setting.is_empty() && self.attempt.in_source.is_empty() {
            // The script may overrule or cap its own option, or derive something else from it.
            self.attempt.in_source.clone_from(&patch.by_setting);
            return Some(self);
        }
        if let (FaultKind::Setting(name), false) = (&fault.kind, self.attempt.through_run) {
            self.attempt.left_out.insert(name.clone(), fault.why.clone());
            self.attempt.through_run = true;
            return Some(self);
        }
        // A cache of kernels for each shape of input grows just as a leak does, but only until it is full.
        if matches!(fault.kind, FaultKind::Memory { grows: true }) && !self.attempt.is_long {
            self.attempt.is_long = true;
            return Some(self);
        }
        let space = &session.space;
        let suspect = self.suspect(space, fault)?;
        let has_too_many =
            suspect == knob::NUM_WORKERS && matches!(fault.kind, FaultKind::Crash | FaultKind::Memory { .. });
        if !(has_too_many && self.halve_workers(space)) {
            self.leave_out(space, &suspect, &fault.why);
        }
        self.has_changes(space).then_some(self)
    }

    pub fn leave_out(&mut self, space: &Space, name: &str, why: &str) {
        if name.starts_with(VALIDATION_PREFIX) {
            self.attempt.validation.clear();
        } else if let Some((point, axis)) = space.point(&self.config).zip(space.axis_index(name)) {
            self.config.extend(space.config(&winners::without(space, &point, axis)));
        }
        self.attempt.left_out.insert(name.to_owned(), why.to_owned());
    }

    pub fn has_changes(&self, space: &Space) -> bool {
        !self.changed(space).is_empty()
    }

    /// The changes that may do most to training come first.
    fn changed<'a>(&self, space: &'a Space) -> Vec<&'a str> {
        let point = space.point(&self.config).unwrap_or_else(|| space.baseline().clone());
        let mut axes: Vec<_> = space.differences(&point, space.baseline()).collect();
        axes.sort_by_key(|axis| {
            (axis.effect, knob::FIXES.contains(&&*axis.name), axis.stage == Some(Stage::Model))
        });
        let validation = (!self.attempt.validation.is_empty()).then_some(VALIDATION);
        axes.into_iter().rev().map(|axis| axis.name.as_str()).chain(validation).collect()
    }

    /// The change that is most likely to blame.
    fn suspect(&self, space: &Space, fault: &Fault) -> Option<String> {
        let in_a_worker = fault.why.contains("worker") || fault.why.contains("shared memory");
        let (likely, may_be_any): (&[&str], bool) = match &fault.kind {
            FaultKind::NoOriginal => (&[], false),
            FaultKind::Setting(name) | FaultKind::Guard(name) | FaultKind::Rounding(name) => {
                return Some(name.clone());
            }
            // Only a one-off cost can be larger than the trials have shown.
            FaultKind::NoGain => (&knob::ONE_OFF_COSTS.map(|cost| cost.knob), false),
            FaultKind::Data => (
                &[
                    knob::FAST_IMAGES,
                    knob::CACHE,
                    knob::BATCHED_FETCH,
                    knob::PERSISTENT_WORKERS,
                    VALIDATION,
                    knob::NUM_WORKERS,
                ],
                true,
            ),
            FaultKind::Crash if in_a_worker => {
                (&[VALIDATION, knob::PREFETCH_FACTOR, knob::NUM_WORKERS], true)
            }
            FaultKind::Memory { .. } => {
                (&[knob::CLEANUP_EVERY_STEP, knob::CACHE, knob::PREFETCH_FACTOR, knob::NUM_WORKERS], true)
            }
            FaultKind::Crash | FaultKind::Recipe | FaultKind::Arithmetic => (&[], true),
        };
        let changed = self.changed(space);
        let found = likely.iter().find(|name| changed.contains(name));
        found.or(changed.first().filter(|_| may_be_any)).map(|name| (*name).to_owned())
    }

    /// False if that would leave no more than the baseline has.
    fn halve_workers(&mut self, space: &Space) -> bool {
        let halved = || -> Option<Point> {
            let (mut point, index) = (space.point(&self.config)?, space.axis_index(knob::NUM_WORKERS)?);
            let counts: Vec<i64> = space.axes()[index].levels.iter().filter_map(|it| it.as_int()).collect();
            let fewer = counts[space.baseline().0[index]] + 1..=counts[point.0[index]] / 2;
            point.0[index] =
                (0..counts.len()).filter(|&it| fewer.contains(&counts[it])).max_by_key(|&it| counts[it])?;
            Some(space.canonical(point))
        };
        halved().map(|point| self.config.extend(space.config(&point))).is_some()
    }
}
