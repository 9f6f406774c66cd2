//! The sentences that the terminal and the HTML report share.

use std::collections::BTreeMap;

use serde::Serialize;

use super::patch::{self, PatchText};
use super::{Report, remedies};
use crate::analysis::patch::PatchSummary;
use crate::analysis::untried_reason::Reason;
use crate::analysis::{Change, Verdict, Winner, rounding};
use crate::figures;
use crate::journal::Ending;
use crate::policy::ranking::LEAST_GAIN;
use crate::space::knob;
use crate::stats::paired::Speedup;

const LISTED_VALUES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Good,
    Plain,
    Unsure,
    Bad,
}

/// One winner, in words.
#[derive(Debug, Serialize)]
pub struct Answer {
    pub tone: Tone,
    pub headline: String,
    /// The rates behind the headline.
    pub evidence: Option<String>,
    /// Each as the knob, its change and what that gains.
    pub changes: Vec<[String; 3]>,
    pub patch: PatchText,
    pub remarks: Vec<String>,
}

/// The winner that keeps the recipe, then the other if there is one. `diagnose` has neither.
pub fn answers(report: &Report) -> Vec<Answer> {
    let summary = &report.summary;
    if report.record.diagnosis_only && summary.diagnosis.is_some() {
        return Vec::new();
    }
    if summary.best.setting == summary.best_same_recipe.setting {
        return vec![answer(report, &summary.best_same_recipe, "Best")];
    }
    let other_title = match rounding::failure(&report.record, &summary.best.setting.config) {
        Some(_) => "Best with another recipe",
        None => "Best with another batch size",
    };
    vec![
        answer(report, &summary.best_same_recipe, "Best with the same recipe"),
        answer(report, &summary.best, other_title),
    ]
}

fn answer(report: &Report, winner: &Winner, title: &str) -> Answer {
    let (tone, headline, evidence) = verdict(report, winner, title);
    let change = |change: &Change| {
        let gain = change.contribution.map(|gain| format!("{gain:.2}x from this change")).unwrap_or_default();
        [change.knob.clone(), format!("{} -> {}", change.from, change.to), gain]
    };
    let recipe = patch::recipe_change(report, winner);
    let job = winner.job.filter(|job| job.tuned_s != job.baseline_s).map(|job| {
        let even =
            job.break_even_epochs.map(|epochs| format!("; compiling pays off after {epochs:.1} epochs"));
        let [before, after] = [job.baseline_s, job.tuned_s].map(figures::duration);
        format!("{}: {before} before, {after} after{}", epochs(job.epochs), even.unwrap_or_default())
    });
    let starts_compiling = |change: &Change| change.knob == knob::COMPILE && change.from == false.into();
    let patch = PatchSummary::of(&report.record, &report.standings, winner);
    let tunes_validation = patch.as_ref().is_some_and(|patch| !patch.validation.is_empty());
    let validation =
        report.summary.diagnosis.as_ref().filter(|_| tunes_validation).and_then(remedies::for_validation);
    let is_unproven = patch.as_ref().is_some_and(|patch| patch.gain.is_none());
    let unproven =
        is_unproven.then(|| "These figures are from the trials, with no proof of a patch.".to_owned());
    let length_is_unknown = match patch.and_then(|patch| patch.gain) {
        Some(gain) => gain.job_steps.is_none(),
        None => report.summary.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.job_s.is_none()),
    };
    let compiling = (length_is_unknown && winner.changes.iter().any(starts_compiling))
        .then(|| "Compiling delays the start; --epochs N weighs that against the gain.".to_owned());
    Answer {
        tone,
        headline,
        evidence,
        changes: winner.changes.iter().map(change).collect(),
        patch: patch::of(report, winner),
        remarks: recipe
            .into_iter()
            .chain(unproven)
            .chain(validation)
            .chain(job)
            .chain(job_caveat(report, winner, length_is_unknown))
            .chain(compiling)
            .collect(),
    }
}

pub fn epochs(count: f64) -> String {
    let count = (count * 100.0).round() / 100.0;
    format!("{count} epoch{}", if count == 1.0 { "" } else { "s" })
}

/// What a script's headline leaves open about its job.
fn job_caveat(report: &Report, winner: &Winner, length_is_unknown: bool) -> Option<String> {
    let gains = winner.verdict == Verdict::Faster && report.record.plan.workload.is_script();
    match winner.job_speedup {
        Some(_) if gains && length_is_unknown => {
            Some("The job's length is unknown, so its gain leaves out start-up.".to_owned())
        }
        None if gains && winner.changes_recipe => {
            Some("The job's gain is unknown, since it depends on how the script counts its steps.".to_owned())
        }
        None if gains => Some("The job's gain is unknown, since its validation was not reached.".to_owned()),
        _ => None,
    }
}

fn verdict(report: &Report, winner: &Winner, title: &str) -> (Tone, String, Option<String>) {
    let Some(rate) = winner.setting.samples_per_s else {
        let why = report.standings.baseline().and_then(|entry| entry.outcome().message.as_ref());
        let evidence = why.map(|why| format!("The baseline failed: {why}"));
        return (Tone::Bad, format!("{title}: none, as no trial that could win gave a rate."), evidence);
    };
    let (before, search) = (report.summary.baseline.samples_per_s, &report.summary.search);
    let shown = format!("{} {}", figures::rate(rate), report.summary.rate_unit);
    let rates =
        format!("{shown} against the baseline's {}", before.map_or("failure".to_owned(), figures::rate));
    let interval = |speedup: Speedup| format!("(95% interval {:.2} to {:.2})", speedup.low, speedup.high);
    match (winner.verdict, winner.speedup) {
        (Verdict::Faster, Some(speedup)) => {
            let gain = match winner.job_speedup {
                Some(job) => format!("{job:.2}x faster for the job, {:.2}x for its steps", speedup.ratio),
                None => format!("{:.2}x faster", speedup.ratio),
            };
            (Tone::Good, format!("{title}: {gain} {}", interval(speedup)), Some(rates))
        }
        (Verdict::NoProvenGain, _) if search.tried == 1 && search.ended == Some(Ending::Budget) => (
            Tone::Unsure,
            format!("{title}: unknown, since the budget had room only for the baseline, at {shown}."),
            None,
        ),
        (Verdict::NoProvenGain, speedup) => (
            Tone::Plain,
            format!("{title}: no proven gain, so keep the baseline at {shown}."),
            speedup.map(|s| {
                let needed = 1.0 + LEAST_GAIN;
                format!(
                    "The best candidate ran at {:.2}x {}; a gain needs all of that above {needed:.2}.",
                    s.ratio,
                    interval(s)
                )
            }),
        ),
        _ if winner.changes.is_empty() => {
            (Tone::Unsure, format!("{title}, unconfirmed: the baseline, at {shown}."), None)
        }
        _ => {
            let ratio = before.map(|before| format!(" ({:.2}x)", rate / before)).unwrap_or_default();
            (Tone::Unsure, format!("{title}, unconfirmed: {rates}{ratio}"), None)
        }
    }
}

/// What was searched, and then what was left untried.
pub fn coverage(report: &Report) -> Vec<String> {
    [tried(report)].into_iter().chain(untried(report)).collect()
}

/// How much was searched, where, and why no more.
fn tried(report: &Report) -> String {
    let (summary, search) = (&report.summary, &report.summary.search);
    let failed =
        report.standings.entries().iter().filter(|entry| entry.outcome().status.has_failed()).count();
    let failed = if failed > 0 { format!(" ({failed} failed)") } else { String::new() };
    let name = summary.device_name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let larger = search.space_size.filter(|&size| size > search.tried as f64);
    let of = larger.map(|size| format!(" of {size}")).unwrap_or_default();
    let plural = if search.tried == 1 && of.is_empty() { "" } else { "s" };
    let why = match search.ended {
        Some(Ending::Complete) => "",
        Some(Ending::NoGainLeft) => "; nothing promising was left",
        Some(Ending::Trials) => "; the trial limit was reached",
        Some(Ending::Budget) => "; the budget ran out",
        None => "; not finished",
    };
    let (tried, time) = (search.tried, figures::duration(search.elapsed_s));
    let time = match summary.launches {
        Some(1) => format!("{time} and 1 launch"),
        Some(count) => format!("{time} and {count} launches"),
        None => time,
    };
    if report.record.diagnosis_only {
        return format!("Diagnosed in {time} on {}{name}.", summary.device);
    }
    format!("Tried {tried}{of} configuration{plural}{failed} in {time} on {}{name}{why}.", summary.device)
}

/// A line for each reason. What the search expected nothing of is left out: the user has not asked for it.
fn untried(report: &Report) -> Vec<String> {
    let list = |(name, values): (&String, &Vec<_>)| {
        let shown: Vec<String> = values.iter().take(LISTED_VALUES).map(ToString::to_string).collect();
        format!("{name}={}{}", shown.join(","), if values.len() > shown.len() { ",..." } else { "" })
    };
    let line = |(reason, knobs): (&Reason, &BTreeMap<_, _>)| {
        let why = match reason {
            Reason::NoGainExpected => return None,
            Reason::Budget => "the budget ran out",
            Reason::Trials => "the trial limit was reached",
            Reason::Unfinished => "the sweep is not finished",
            Reason::Memory => "a lighter trial ran out of memory",
            Reason::ChangesData => "such workers may change the data",
            Reason::JobTooShort => "the job ends before that could pay",
            Reason::SamplesUnknown => "the samples in a step are unknown",
            Reason::NoEffect => "they need values that are ruled out",
        };
        Some(format!("Left untried: {} ({why})", knobs.iter().map(list).collect::<Vec<_>>().join(" ")))
    };
    let reasons = report.summary.search.untried_because.iter();
    reasons.filter(|_| !report.record.diagnosis_only).filter_map(line).collect()
}
