//! The long runs in words, and as the rows of `timeline.csv`.

use super::Report;
use super::tone::Tone;
use super::wording::Answer;
use crate::analysis::endurance::{RealRun, ShortfallCause, Verification, VerifyVerdict};
use crate::figures;
use crate::space::describe;
use crate::trial::timeline::{Gauge, Timeline};

const HEADER: &str = "source,start_s,end_s,rate,rate_unit,data_wait_s,compute_s,paused_s,one_off_s,epochs_ended,\
                      host_bytes,gpu_bytes,gpu_busy_percent,gpu_clock_mhz,gpu_temperature_c,gpu_throttle\n";

/// A long run that a report shows.
pub struct Source<'a> {
    /// `verify` or `run`.
    pub name: &'static str,
    pub rate_unit: &'static str,
    pub timeline: &'a Timeline,
}

impl<'a> Source<'a> {
    pub fn real_run(timeline: &'a Timeline) -> Self {
        Self { name: "run", rate_unit: RealRun::RATE_UNIT, timeline }
    }
}

pub(super) fn sources(report: &Report) -> Vec<Source<'_>> {
    let (record, summary) = (&report.record, &report.summary);
    let trial =
        summary.verify.as_ref().and_then(|verify| record.trials.iter().find(|t| t.id == verify.trial));
    let verified = trial.and_then(|trial| trial.outcome.timeline.as_deref());
    let verified = verified.map(|timeline| Source { name: "verify", rate_unit: summary.rate_unit, timeline });
    verified.into_iter().chain(record.run.iter().map(|run| Source::real_run(&run.timeline))).collect()
}

/// One row per span, with the last reading of the machine that falls in it. No cell needs quoting.
pub fn csv(sources: &[Source]) -> String {
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let mut text = HEADER.to_owned();
    for Source { name, rate_unit, timeline } in sources {
        let mut start_s = 0.0;
        for span in &timeline.spans {
            let end_s = start_s + span.wall_s();
            let gauge = timeline.gauges.iter().rfind(|gauge| (start_s..end_s).contains(&gauge.at_s));
            let Gauge { host_bytes, gpu, .. } = gauge.copied().unwrap_or_default();
            let gpu = gpu.unwrap_or_default();
            let seconds = |seconds: f64| format!("{seconds:.4}");
            let cells = [
                (*name).to_owned(),
                seconds(start_s),
                seconds(end_s),
                cell(span.per_s().map(figures::rate)),
                (*rate_unit).to_owned(),
                seconds(span.wait_s),
                seconds(span.train_s - span.wait_s),
                seconds(span.paused_s),
                seconds(span.one_off_s),
                span.epochs.to_string(),
                cell(host_bytes),
                cell(gpu.used_bytes),
                cell(gpu.busy_share.map(|share| (100.0 * share).round())),
                cell(gpu.clock_mhz),
                cell(gpu.temperature_c),
                cell(gpu.throttle),
            ];
            text += &(cells.join(",") + "\n");
            start_s = end_s;
        }
    }
    text
}

/// `None` until a winner has been verified.
pub(super) fn answer(report: &Report) -> Option<Answer> {
    let (verify, unit) = (report.summary.verify.as_ref()?, report.summary.rate_unit);
    let time = figures::duration(verify.long_run.duration_s);
    let (tone, headline) = match verify.verdict {
        VerifyVerdict::Holds => (Tone::Good, format!("The result holds over {time}.")),
        VerifyVerdict::Inconclusive => {
            (Tone::Unsure, "Not verified: other programs took the cores.".to_owned())
        }
        VerifyVerdict::DoesNotHold => {
            (Tone::Bad, format!("The result does not hold: {}.", fault(verify, &time)))
        }
    };
    let changes = describe(&report.record.plan.changes(&verify.config));
    let evidence = verify.sustained_per_s.map(|per_s| {
        format!(
            "{} sustained {} {unit}, which is {:.0}% of the predicted {}; it needs {:.0}% to hold.",
            if changes.is_empty() { "The baseline" } else { &changes },
            figures::rate(per_s),
            100.0 * per_s / verify.predicted_per_s,
            figures::rate(verify.predicted_per_s),
            100.0 * (1.0 - verify.tolerance)
        )
    });
    let remarks = if evidence.is_some() { remarks(report, verify) } else { Vec::new() };
    let remarks = verify.other_data.iter().cloned().chain(remarks).collect();
    Some(Answer { tone, headline, evidence, changes: Vec::new(), patch: Default::default(), remarks })
}

fn fault(verify: &Verification, time: &str) -> String {
    if verify.other_data.is_some() {
        return "its workers change the data that the model gets".to_owned();
    }
    if let Some(limit) = &verify.over_limit {
        return limit.clone();
    }
    match verify.long_run.slowdown {
        _ if verify.status.has_failed() => {
            let why = verify.message.as_deref().unwrap_or_default().trim_end_matches('.');
            format!("it failed after {time} ({}): {why}", verify.status)
        }
        Some(slowdown) if slowdown.is_against_the_sweep() => "it is slower than predicted".to_owned(),
        Some(_) => format!("it slowed down within {time}"),
        None => "memory will run out".to_owned(),
    }
}

/// What the run covered, and what it was too short to cover.
fn remarks(report: &Report, verify: &Verification) -> Vec<String> {
    let (long_run, standings) = (&verify.long_run, &report.standings);
    let per_s = verify.sustained_per_s.unwrap_or(verify.predicted_per_s);
    let baseline =
        report.summary.baseline.samples_per_s.filter(|_| verify.config != report.summary.baseline.config);
    let gain =
        baseline.map(|before| format!("That is {:.2}x the baseline's rate in the sweep.", per_s / before));
    let loader = standings.baseline().and_then(|entry| entry.outcome().loader());
    // The native loader runs on from one epoch into the next.
    let samples =
        loader.filter(|loader| loader.batches_per_epoch.is_some()).and_then(|l| l.samples_per_epoch);
    let epochs = match long_run.epochs {
        0 => samples.map(|samples| {
            let epoch = figures::duration(samples as f64 / per_s);
            format!("No epoch ended, so what happens between epochs was not seen. One takes about {epoch}.")
        }),
        count => Some(format!(
            "{count} epoch{} ended. Validation and other pauses took {:.0}% of the time, and are not in the rate.",
            if count == 1 { "" } else { "s" },
            100.0 * long_run.paused_share
        )),
    };
    let memory = match long_run.memory_growth[..] {
        [] if long_run.memory_judged => Some("Memory shows no steady growth."),
        [] => Some("Memory was read too few times to show a trend; verify for longer."),
        _ if verify.verdict == VerifyVerdict::Holds => {
            Some("Memory grows, but should last for the job, or else a day.")
        }
        _ => None,
    };
    let early = verify.message.as_ref().filter(|_| !verify.status.has_failed());
    let early = early.map(|why| format!("It was shorter than asked: {why}."));
    let shortfall_cause = verify.shortfall_cause().map(|shortfall_cause| match shortfall_cause {
        ShortfallCause::RoughPrediction => {
            "It passes only because the sweep's own runs were few or scattered."
        }
        ShortfallCause::Dips => {
            "It passes because the loss came in dips, and most of the run was fast enough."
        }
    });
    let remarks = [gain, shortfall_cause.map(String::from), epochs, memory.map(String::from), early];
    remarks.into_iter().flatten().collect()
}
