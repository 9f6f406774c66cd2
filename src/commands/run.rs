//! Runs the user's real training with a sweep's winner, and adds the run to the sweep's journal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::results;
use crate::analysis::endurance::{LongRun, RealRun, VerifyVerdict};
use crate::analysis::image_size::Resizing;
use crate::analysis::patch::PatchSummary;
use crate::analysis::{Standings, Summary, Winner, Workers, rounding};
use crate::error::bad_input;
use crate::journal::folder::{LOGS, replace};
use crate::journal::{Event, Journal, Record, Run};
use crate::platform::signals;
use crate::protocol::real_run::Settings;
use crate::protocol::trial::{Finding, Ready};
use crate::report::Report;
use crate::report::endurance::{self, Source};
use crate::runner::script;
use crate::space::Config;
use crate::trial::timeline::Timeline;
use crate::workload::Script;

/// Findings are held back until a run is this long or has ended. In a shorter run, a brief dip in the
/// rate could pass for a lasting slowdown.
const SILENT_FOR_S: f64 = 300.0;

/// A real training that is ready to start.
pub struct RealTraining<'a> {
    pub winner: &'a Winner,
    /// `verify` has run these settings, and they did not hold.
    pub failed_verification: bool,
    /// The options for the validation loaders.
    pub validation: Config,
    record: &'a Record,
    script: &'a Script,
    baseline: &'a Ready,
    out: &'a Path,
}

impl<'a> RealTraining<'a> {
    /// Fails unless the results in `out` are of a script whose baseline has trained.
    pub fn choose(
        record: &'a Record,
        standings: &'a Standings,
        summary: &'a Summary,
        allow_recipe_change: bool,
        out: &'a Path,
    ) -> Result<Self> {
        let Some(script) = record.plan.workload.script() else {
            return Err(bad_input!(
                "{} holds no command to run; `run` takes the results of `tune`, or of a sweep file with `command`",
                out.display()
            ));
        };
        let baseline = standings.baseline().and_then(|entry| entry.outcome().ready.as_deref());
        let baseline = baseline.ok_or_else(|| results::unfinished(out))?;
        let winner = summary.recommended(allow_recipe_change)?;
        let verified = summary.verify.as_ref().filter(|verify| verify.config == winner.setting.config);
        let failed_verification = verified.is_some_and(|verify| verify.verdict == VerifyVerdict::DoesNotHold);
        // Where a proof was due, only what has passed it is applied.
        let validation = match record.all_attempts().next().is_some() {
            true => PatchSummary::of(record, standings, winner).map(|patch| patch.validation),
            false => summary.diagnosis.as_ref().map(|diagnosis| diagnosis.validation.settings()),
        };
        Ok(Self {
            winner,
            failed_verification,
            validation: validation.unwrap_or_default(),
            record,
            script,
            baseline,
            out,
        })
    }

    /// Gives the script's own exit status, and separately whether the run could be recorded.
    pub fn run(&self, show_finding: fn(&Finding)) -> Result<(ExitStatus, Result<()>)> {
        let (plan, config) = (&self.record.plan, &self.winner.setting.config);
        let schedule = self.record.schedule();
        let Resizing { own_size, arguments } = Resizing::of(self.record, config);
        let script =
            Script { command: [&self.script.command[..], &arguments].concat(), ..self.script.clone() };
        let settings = Settings {
            own_image_size: own_size,
            config: plan.to_apply(config),
            workers: Workers::change(self.record, config),
            data_is_checked: self.record.data_check().is_some(),
            validation_config: self.validation.clone(),
            validation_keys: schedule.map(|schedule| schedule.loader_keys.clone()).unwrap_or_default(),
            float32_layers: rounding::float32_layers(self.record, config),
            ..Settings::default()
        };
        let mut monitor = Monitor { out: self.out, show_finding, snapshot: None, shown: BTreeSet::new() };
        let (status, timeline) =
            script::run_for_real(&script, &plan.device, settings, self.baseline, &mut |timeline| {
                monitor.update(timeline)
            })?;
        let Some(timeline) = timeline else { return Ok((status, Ok(()))) };
        LongRun::new(&timeline).findings(RealRun::RATE_UNIT).iter().for_each(show_finding);
        let recorded =
            self.record(Run { config: config.clone(), exit_code: signals::exit_code(status), timeline });
        if let (Ok(()), Some(snapshot)) = (&recorded, monitor.snapshot) {
            let _ = std::fs::remove_file(snapshot);
        }
        Ok((status, recorded))
    }

    fn record(&self, run: Run) -> Result<()> {
        let (mut journal, mut record) = Journal::reopen(self.out)?;
        record.move_to(&self.script.folder);
        ensure!(
            record.plan.workload == self.record.plan.workload,
            "{} now holds a sweep of another command",
            self.out.display()
        );
        let event = Event::Run(Box::new(run));
        journal.append(&event)?;
        record.apply(event);
        Report::new(record).write(self.out)
    }
}

/// Follows a run that is still going. The journal stays unlocked, since other runs and sweeps may need it.
struct Monitor<'a> {
    out: &'a Path,
    show_finding: fn(&Finding),
    /// A CSV file of the timeline so far, which survives if `autotune` is killed with the job.
    snapshot: Option<PathBuf>,
    /// The codes of the findings that the user has seen.
    shown: BTreeSet<String>,
}

impl Monitor<'_> {
    fn update(&mut self, timeline: &Timeline) {
        let name = || {
            format!("run-{}-{}.csv", humantime::format_rfc3339_seconds(SystemTime::now()), std::process::id())
        };
        let file = self.snapshot.get_or_insert_with(|| self.out.join(LOGS).join(name().replace(':', "")));
        // If the disk is full, the next update tries again.
        let _ = replace(file, endurance::csv(&[Source::real_run(timeline)]).as_bytes());
        let long_run = LongRun::new(timeline);
        for finding in long_run.findings(RealRun::RATE_UNIT) {
            if long_run.duration_s >= SILENT_FOR_S && self.shown.insert(finding.code.clone()) {
                (self.show_finding)(&finding);
            }
        }
    }
}
