//! The proof: compares a run of the script as it was with a run of its patch.

mod arithmetic;
mod data;
mod fault;
mod growth;
mod recipe;
mod timing;

pub use self::fault::{Fault, FaultKind};
pub use self::timing::ProvenGain;
use super::{Standings, rounding};
use crate::journal::{Attempt, Patched, Record};
use crate::policy::ranking::LEAST_GAIN;
use crate::protocol::proof::{Side, SideEnd, SidePlan};
use crate::space::{Axis, Config, Effect, Stage};
use crate::trial::Outcome;

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// The budget had no room for it, or another winner has had the launch.
    NotRun,
    Failed(Fault),
    Passed(ProvenGain),
}

/// The latest attempt to prove a finalist, or what is left of that finalist's changes.
pub struct Proof<'a> {
    pub patched: &'a Patched,
    pub attempt: &'a Attempt,
    pub standing: Standing,
}

impl<'a> Proof<'a> {
    /// `None` until there has been an attempt.
    pub fn of(record: &'a Record, standings: &Standings, finalist: &Config) -> Option<Self> {
        let (patched, attempt) = record.attempts(finalist).next_back()?;
        let standing = match &patched.outcome {
            None => match record.originals(finalist).next_back().filter(|it| it.outcome.side.is_none()) {
                Some(original) => Standing::Failed(
                    FaultKind::NoOriginal
                        .because(failure("the original could not be run for comparison", &original.outcome)),
                ),
                None => Standing::NotRun,
            },
            Some(tuned) => match Comparison::new(record, standings, patched, attempt, tuned) {
                Ok(comparison) => comparison.judge().map_or_else(Standing::Failed, Standing::Passed),
                Err(fault) => Standing::Failed(fault),
            },
        };
        Some(Self { patched, attempt, standing })
    }
}

/// One side's run.
#[derive(Clone, Copy)]
struct SideRun<'a> {
    outcome: &'a Outcome,
    side: &'a Side,
}

impl<'a> SideRun<'a> {
    fn of(outcome: &'a Outcome) -> Option<Self> {
        Some(Self { outcome, side: outcome.side.as_deref()? })
    }

    /// Why it did not end well, if it got to an end.
    fn error(&self) -> Option<&'a str> {
        let has_failed = self.side.exit.is_some_and(|exit| !exit.succeeded);
        self.side.error.as_deref().or(has_failed.then_some("it exited with an error"))
    }
}

struct Comparison<'a> {
    record: &'a Record,
    standings: &'a Standings,
    patched: &'a Patched,
    attempt: &'a Attempt,
    original: SideRun<'a>,
    /// An earlier run of the original, which shows what differs between launches by itself.
    control: Option<SideRun<'a>>,
    tuned: SideRun<'a>,
    changes: Config,
}

impl<'a> Comparison<'a> {
    fn new(
        record: &'a Record,
        standings: &'a Standings,
        patched: &'a Patched,
        attempt: &'a Attempt,
        tuned: &'a Outcome,
    ) -> Result<Self, Fault> {
        let tuned =
            SideRun::of(tuned).ok_or_else(|| FaultKind::Crash.because(failure("it failed", tuned)))?;
        let mut originals = record
            .originals(&attempt.finalist)
            .rev()
            .filter_map(|it| Some((&it.plan, SideRun::of(&it.outcome)?)));
        let (plan, original) =
            originals.next().ok_or_else(|| FaultKind::NoOriginal.because("the original was not run"))?;
        // A block may differ from a launch for reasons of its own, which must not excuse the patch.
        let is_control =
            |(other, run): &(&SidePlan, SideRun)| other.training == plan.training && !run.outcome.block;
        let control = originals.find(is_control).map(|(_, run)| run);
        let changes = record.plan.changes(&patched.config);
        Ok(Self { record, standings, patched, attempt, original, control, tuned, changes })
    }

    fn judge(&self) -> Result<ProvenGain, Fault> {
        recipe::fixes_stayed_on(self)?;
        recipe::settings_took_effect(self)?;
        recipe::has_judged_learning_rate(self)?;
        // The script may derive more of its recipe from another batch or image size.
        if self.strongest_effect() < Effect::Batch {
            recipe::is_the_same(self)?;
        }
        if self.strongest_effect() < Effect::Samples {
            data::is_the_same(self)?;
            data::spares_unchecked_streams(self)?;
        }
        if self.keeps_recipe() {
            arithmetic::is_the_same(self)?;
        }
        self.gets_as_far()?;
        let gain = timing::gain(self).ok_or_else(|| FaultKind::NoGain.because("too few steps were timed"))?;
        growth::fits(self, gain.job_steps)?;
        if gain.job.ratio <= 1.0 + LEAST_GAIN || gain.job.low <= 1.0 {
            let job = gain.job;
            return Err(FaultKind::NoGain.because(format!(
                "the whole job runs at {:.2}x with it (95% interval {:.2} to {:.2})",
                job.ratio, job.low, job.high
            )));
        }
        self.original_ran_far_enough()?;
        Ok(gain)
    }

    /// The original's run as a block, if that got to the end of the loop.
    fn block_to_loops_end(&self) -> Option<&Side> {
        let mut sides =
            self.record.originals(&self.attempt.finalist).filter_map(|it| it.outcome.side.as_deref());
        sides.find(|side| side.ending == SideEnd::Loop)
    }

    fn trains_after_the_loop(&self) -> bool {
        self.block_to_loops_end().is_some_and(|block| block.steps < self.tuned.side.steps)
    }

    /// An original that ran as a block has ended with its loop. That is too early if the script goes on to train,
    /// or to read batches that the changes could affect.
    fn original_ran_far_enough(&self) -> Result<(), Fault> {
        let (original, tuned) = (self.original.side, self.tuned.side);
        let last_batches = |side: &Side| side.batches.iter().filter(|it| it.step >= original.steps).count();
        let changes_loading = !self.attempt.validation.is_empty()
            || self.changed_axes().any(|axis| axis.stage != Some(Stage::Model));
        let goes_on =
            self.trains_after_the_loop() || changes_loading && last_batches(tuned) > last_batches(original);
        if original.ending == SideEnd::Loop && goes_on && self.strongest_effect() < Effect::Samples {
            return Err(
                FaultKind::NoOriginal.because("the original could not be run beyond its training loop")
            );
        }
        Ok(())
    }

    /// Whether the patch counts as the same recipe. Any other is taken only on request, whatever its
    /// arithmetic.
    fn keeps_recipe(&self) -> bool {
        let fails_check = rounding::failure(self.record, &self.patched.config).is_some();
        let is_default =
            self.record.finalists.as_ref().is_some_and(|(it, _)| it.same_recipe == self.attempt.finalist);
        self.strongest_effect() < Effect::Samples && (is_default || !fails_check)
    }

    /// What the changes may do to training.
    fn strongest_effect(&self) -> Effect {
        self.changed_axes().map(|axis| axis.effect).max().unwrap_or(Effect::None)
    }

    fn changed_axes(&self) -> impl Iterator<Item = &Axis> {
        self.standings.space.axes().iter().filter(|axis| self.changes.contains_key(&axis.name))
    }

    fn gets_as_far(&self) -> Result<(), Fault> {
        let (original, tuned) = (self.original.side, self.tuned.side);
        let keeps_steps = self.strongest_effect() < Effect::Batch;
        if let Some(error) = self.tuned.error() {
            // Hurrying can fail a script, as at a last check of its accuracy. Then it fails both sides.
            let kind = |error: &str| error.split(':').next().map(str::to_owned);
            let fails_alike = self.original.error().and_then(kind) == kind(error)
                && (tuned.steps == original.steps || !keeps_steps);
            let why = format!("it failed after step {}: {error}", tuned.steps);
            return if fails_alike { Ok(()) } else { Err(FaultKind::Crash.because(why)) };
        }
        let ends_before = |one: &Side, other: &Side| one.ending == SideEnd::Script && one.steps < other.steps;
        let ends_apart = |other: &Side| ends_before(original, other) || ends_before(other, original);
        // A script may end by the clock.
        if keeps_steps && ends_apart(tuned) && !self.control.is_some_and(|control| ends_apart(control.side)) {
            return Err(FaultKind::Recipe.because(format!(
                "with short epochs it trains for {} steps, and the original for {}",
                tuned.steps, original.steps
            )));
        }
        Ok(())
    }
}

/// `subject` with the outcome's reason.
fn failure(subject: &str, outcome: &Outcome) -> String {
    format!("{subject}: {}", outcome.message.as_deref().unwrap_or(outcome.status.into()))
}
