//! Runs a finished sweep's winner at length, and journals it as one more trial.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::results;
use crate::analysis::image_size::Resizing;
use crate::analysis::{Standings, Summary, Winner, rounding};
use crate::error::bad_input;
use crate::journal::{Event, Journal, Purpose, Record, Trial};
use crate::runner::{self, Request, Timeouts, interrupt};
use crate::space::Config;
use crate::sweep::{budget, check_device, log_path, plain_request};
use crate::trial::meter::Effort;

/// A shorter run is no more than one of the sweep's bursts.
pub const SHORTEST_S: f64 = 5.0;

/// The winner to run, which must have a rate to be compared with. `out` is the results folder.
pub fn choose_winner<'a>(summary: &'a Summary, allow_recipe_change: bool, out: &Path) -> Result<&'a Winner> {
    let winner = summary.recommended(allow_recipe_change)?;
    winner.setting.samples_per_s.map(|_| winner).ok_or_else(|| results::unfinished(out))
}

/// `starting` is called once the workload is ready.
pub fn verify(
    record: &Record,
    config: &Config,
    length: Duration,
    (out, journal): (&Path, &mut Journal),
    starting: &dyn Fn(),
) -> Result<()> {
    let (plan, id) = (&record.plan, record.trials.len());
    if plan.is_replay() {
        return Err(bad_input!(
            "{} is a replay of recorded results, so there is nothing to run; `verify` takes a sweep of a model or a command",
            out.display()
        ));
    }
    let mut runner = runner::open(&plan.workload, &plan.device)?;
    let (seed, timeouts) = (plan.search.seed, budget::long_run_timeouts(plan.limits.trial_timeout_s));
    let mut request = Request {
        shuffle_seed: seed.wrapping_add(id as u64),
        effort: Effort::PROBE,
        periodic: record.periodic_work(),
        cold: true,
        script: Standings::new(record).with_cache_filled(),
        ..plain_request(plan.to_apply(config), seed, timeouts, log_path(out, id)?)
    };
    let survey = runner.survey(&Request { config: plan.to_apply(&plan.baseline), ..request.clone() })?;
    check_device(&record.environment.device, &survey.device)?;
    request.sustain = Some(length);
    request.script.check_data = true;
    let Resizing { own_size, arguments } = Resizing::of(record, config);
    (request.script.own_image_size, request.arguments) = (own_size, arguments);
    request.script.float32_layers = rounding::float32_layers(record, config);
    request.timeouts = Timeouts { total: Duration::MAX, ..request.timeouts };
    request.shuffle_seed = request.shuffle_seed.wrapping_add(1);
    starting();
    let mut outcome = runner.run(&request)?;
    // The journal keeps the files as the sweep measured them.
    outcome.sources.clear();
    // A run that was stopped this early says nothing, and must not replace one that did.
    if outcome.timeline.as_ref().is_none_or(|timeline| timeline.total().train_s < SHORTEST_S) {
        interrupt::check()?;
    }
    // The sweep's budget does not pay for this.
    let (config, elapsed_s) = (config.clone(), record.elapsed_s);
    let trial = Trial { id, purpose: Purpose::Verify, config, elapsed_s, outcome };
    journal.append(&Event::Trial(Box::new(trial)))
}
