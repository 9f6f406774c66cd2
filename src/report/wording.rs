//! The sentences that the terminal and the HTML report share.

use serde::Serialize;

use super::Report;
use super::advice::{self, EditLine};
use crate::analysis::{Change, Verdict, Winner};
use crate::figures;
use crate::journal::Ending;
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
    pub edits: Vec<EditLine>,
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
    vec![
        answer(report, &summary.best_same_recipe, "Best with the same recipe"),
        answer(report, &summary.best, "Best with another batch size"),
    ]
}

fn answer(report: &Report, winner: &Winner, title: &str) -> Answer {
    let (tone, headline, evidence) = verdict(report, winner, title);
    let change = |change: &Change| {
        let gain = change.contribution.map(|gain| format!("{gain:.2}x from this change")).unwrap_or_default();
        [change.knob.clone(), format!("{} -> {}", change.from, change.to), gain]
    };
    let recipe =
        winner.changes_recipe.then(|| "This changes the recipe: the learning rate needs a look.".to_owned());
    let job = winner.job.map(|job| {
        let even =
            job.break_even_epochs.map(|epochs| format!("; compiling pays off after {epochs:.1} epochs"));
        let [before, after] = [job.baseline_s, job.tuned_s].map(figures::duration);
        format!("{} epochs: {before} before, {after} after{}", job.epochs, even.unwrap_or_default())
    });
    Answer {
        tone,
        headline,
        evidence,
        changes: winner.changes.iter().map(change).collect(),
        edits: advice::edits(report, winner),
        remarks: recipe.into_iter().chain(job).collect(),
    }
}

fn verdict(report: &Report, winner: &Winner, title: &str) -> (Tone, String, Option<String>) {
    let Some(rate) = winner.setting.samples_per_s else {
        let why = report.standings.baseline().and_then(|entry| entry.outcome().message.as_ref());
        let evidence = why.map(|why| format!("The baseline failed: {why}"));
        return (Tone::Bad, format!("{title}: none, as no trial that could win gave a rate."), evidence);
    };
    let before = report.summary.baseline.samples_per_s;
    let shown = format!("{} {}", figures::rate(rate), report.summary.rate_unit);
    let rates =
        format!("{shown} against the baseline's {}", before.map_or("failure".to_owned(), figures::rate));
    let interval = |speedup: Speedup| format!("(95% interval {:.2} to {:.2})", speedup.low, speedup.high);
    match (winner.verdict, winner.speedup) {
        (Verdict::Faster, Some(speedup)) => {
            (Tone::Good, format!("{title}: {:.2}x faster {}", speedup.ratio, interval(speedup)), Some(rates))
        }
        (Verdict::NoProvenGain, speedup) => (
            Tone::Plain,
            format!("{title}: no proven gain, so keep the baseline at {shown}."),
            speedup.map(|s| format!("The best candidate ran at {:.2}x {}.", s.ratio, interval(s))),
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

/// How much was searched, where, and why no more.
pub fn coverage(report: &Report) -> String {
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
    if report.record.diagnosis_only {
        return format!("Diagnosed in {time} on {}{name}.", summary.device);
    }
    format!("Tried {tried}{of} configuration{plural}{failed} in {time} on {}{name}{why}.", summary.device)
}

/// The values that a search cut short did not reach.
pub fn untried(report: &Report) -> Option<String> {
    let search = &report.summary.search;
    let list = |(name, values): (&String, &Vec<_>)| {
        let shown: Vec<String> = values.iter().take(LISTED_VALUES).map(ToString::to_string).collect();
        format!("{name}={}{}", shown.join(","), if values.len() > shown.len() { ",..." } else { "" })
    };
    let lists: Vec<String> = search.untried_values.iter().map(list).collect();
    (search.ended != Some(Ending::NoGainLeft) && !report.record.diagnosis_only && !lists.is_empty())
        .then(|| format!("Left untried: {}", lists.join(" ")))
}
