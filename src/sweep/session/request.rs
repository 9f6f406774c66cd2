//! Says what a runner has to do for a trial of each purpose.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Session, log_path};
use crate::analysis::image_size::Resizing;
use crate::analysis::quality::Quality;
use crate::analysis::rounding;
use crate::error::OutOfTime;
use crate::journal::Purpose;
use crate::protocol::quality::RunPlan;
use crate::protocol::trial::{Probe, ScriptOptions};
use crate::runner::{Request, Timeouts};
use crate::space::{Config, knob};
use crate::sweep::setup::plain_request;
use crate::trial::meter::{Effort, Rival};

impl Session<'_> {
    /// Fails with [`OutOfTime`] if `left_s`, within which the trial has to end, is negative.
    pub fn request(&self, purpose: Purpose, config: &Config, left_s: Option<f64>) -> Result<Request> {
        let left =
            left_s.map(|left_s| Duration::try_from_secs_f64(left_s).map_err(|_| OutOfTime)).transpose()?;
        let (plan, id, budget) = (&self.record.plan, self.next_ticket(), self.budget());
        let own_seed = plan.search.seed.wrapping_add(id as u64);
        // The first batches of the common seed are in the page cache by now.
        let seed = if purpose == Purpose::Probe(Probe::Loader) { own_seed } else { plan.search.seed };
        // A baseline whose first trial has filled a cache is measured again.
        let first = purpose == Purpose::Baseline
            && self.standings.baseline().is_none()
            && self.standings.cache().is_none();
        let checks_rounding = !matches!(purpose, Purpose::Probe(_) | Purpose::Proof) && !purpose.is_long();
        let may_give_up = purpose == Purpose::Search
            && self.races()
            && !self.listed_knobs.iter().any(|it| it == knob::COMPILE);
        let compiling = budget.compile_limit_s(config).filter(|_| may_give_up).map(Duration::from_secs_f64);
        let timeouts = Timeouts { compiling, ..budget.timeouts(purpose, config) };
        let Resizing { own_size, arguments } = Resizing::of(&self.record, config);
        let held_out = self.record.quality.as_ref().and_then(|plan| plan.held_out);
        let run_limits =
            purpose.seed().map(|seed| Quality::limits(&self.record, &self.standings, config, seed));
        Ok(Request {
            arguments,
            probe: purpose.probe(),
            shuffle_seed: own_seed,
            inspect: first,
            script: ScriptOptions {
                check_data: first,
                own_image_size: own_size,
                check_rounding: if checks_rounding {
                    rounding::unchecked(&self.record, config)
                } else {
                    Config::new()
                },
                float32_layers: rounding::float32_layers(&self.record, config),
                quality: purpose.seed().map(|seed| RunPlan { seed, held_out }),
                ..self.standings.with_cache_filled()
            },
            cold: purpose.is_long(),
            run_limits: run_limits.unwrap_or_default(),
            effort: self.effort(purpose),
            rival: (purpose == Purpose::Search && !plan.is_replay()).then(|| self.rival(config)).flatten(),
            periodic: self.standings.periodic.clone(),
            deadline: left.map(|left| Instant::now() + left),
            reserve: budget.left_s().zip(left_s).map_or(Duration::MAX, |(all_s, own_s)| {
                Duration::try_from_secs_f64(all_s - own_s).unwrap_or_default()
            }),
            ..plain_request(plan.to_apply(config), seed, timeouts, log_path(self.out, id)?)
        })
    }

    fn effort(&self, purpose: Purpose) -> Effort {
        let in_blocks = self.record.runs_blocks();
        match purpose {
            Purpose::Probe(Probe::Lines) => Effort::LINES,
            // Starting several ranks takes far longer than any burst.
            Purpose::Probe(_) if self.record.ranks() == 1 || in_blocks => Effort::PROBE,
            Purpose::Search | Purpose::Repeat if in_blocks && self.races() => Effort::SEARCH.for_block(),
            Purpose::Baseline | Purpose::Search | Purpose::Repeat | Purpose::Probe(_) => Effort::SEARCH,
            Purpose::Confirm { .. } if in_blocks => Effort::CONFIRM.for_block(),
            Purpose::Confirm { .. } | Purpose::Proof | Purpose::Verify | Purpose::Quality { .. } => {
                Effort::CONFIRM
            }
        }
    }

    /// A point that keeps the recipe competes only with others that do, since it can win there.
    fn rival(&self, config: &Config) -> Option<Rival> {
        let space = &self.standings.space;
        let point = &space.point(config)?;
        let competes = |other: &_| {
            space.same_work(point, other) && (space.keeps_recipe(other) || !space.keeps_recipe(point))
        };
        let (entry, rate) = self.standings.leader(competes)?;
        let first_step_s = entry.outcome().steps.first().map_or(0.0, |step| step.duration_s);
        Some(Rival { per_s: rate.per_s, first_step_s, race: self.races() })
    }
}
