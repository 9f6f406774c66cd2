//! The sentences that the terminal and the HTML report share.

use serde::Serialize;

use super::patch::{self, PatchText};
use super::tone::Tone;
use super::{Report, coverage, remedies};
use crate::analysis::patch::PatchSummary;
use crate::analysis::{Change, Verdict, Winner, rounding};
use crate::figures;
use crate::policy::ranking::LEAST_GAIN;
use crate::space::{Axis, Effect, describe, knob};

/// Many scripts have an `--epochs` of their own, so this says whose option is meant.
pub(super) const HOW_TO_GIVE_LENGTH: &str = "pass --epochs N to autotune itself, before the `--`";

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
    let other = Some(&summary.best).filter(|best| best.setting != summary.best_same_recipe.setting);
    [&summary.best_same_recipe].into_iter().chain(other).map(|winner| answer(report, winner)).collect()
}

pub fn answer(report: &Report, winner: &Winner) -> Answer {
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
    // Trials prove the gain of a built-in model. A script needs the proof of its patch.
    let has_proof =
        !report.record.plan.workload.is_script() || patch.as_ref().is_some_and(|patch| patch.gain.is_some());
    let length_is_unknown = match patch.and_then(|patch| patch.gain) {
        Some(gain) => gain.job_steps.is_none(),
        None => report.summary.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.job_s.is_none()),
    };
    let is_proven = winner.verdict == Verdict::Faster && has_proof;
    let (tone, headline) = headline(report, winner, is_proven, length_is_unknown);
    let compiling = (length_is_unknown && winner.changes.iter().any(starts_compiling)).then(|| {
        format!("Compiling delays the start. To weigh that against the gain, {HOW_TO_GIVE_LENGTH}.")
    });
    Answer {
        tone,
        headline,
        evidence: evidence(report, winner),
        changes: winner.changes.iter().map(change).collect(),
        patch: patch::of(report, winner),
        remarks: recipe
            .into_iter()
            .chain(rounding_change(report, winner).filter(|_| !winner.changes_recipe))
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
    let space = &report.standings.space;
    let point = space.point(&winner.setting.config);
    match winner.job_speedup {
        Some(_) if gains && length_is_unknown => {
            Some("The job's length is unknown, so its gain leaves out start-up.".to_owned())
        }
        None if gains && point.is_some_and(|point| !space.keeps_steps(&point)) => {
            Some("The job's gain is unknown, since it depends on how the script counts its steps.".to_owned())
        }
        None if gains => Some("The job's gain is unknown, since its validation was not reached.".to_owned()),
        _ => None,
    }
}

/// The tone and the headline, which has the one figure that matters most.
fn headline(report: &Report, winner: &Winner, is_proven: bool, length_is_unknown: bool) -> (Tone, String) {
    let (summary, unit) = (&report.summary, report.summary.rate_unit);
    let Some(rate) = winner.setting.samples_per_s else {
        return (Tone::Bad, "No result: no trial that could win gave a rate.".to_owned());
    };
    let gain = match (winner.verdict, winner.job_speedup, winner.speedup) {
        (Verdict::Faster, Some(job), _) if length_is_unknown => {
            format!("{job:.2}x faster after the start-up")
        }
        (Verdict::Faster, Some(job), _) => format!("{job:.2}x faster for the whole job"),
        (Verdict::Faster, None, Some(steps)) => format!("{:.2}x faster for the training steps", steps.ratio),
        _ if winner.changes.is_empty() && coverage::others_tried(report).next().is_none() => {
            let why = coverage::why_nothing_was_tried(report);
            return (Tone::Unsure, format!("Nothing was tried but the baseline, since {why}."));
        }
        _ if winner.changes.is_empty() && coverage::has_left_the_recipe_untried(report) => {
            let why = coverage::why_nothing_was_tried(report);
            return (Tone::Unsure, format!("Nothing was tried with the same recipe, since {why}."));
        }
        _ if winner.changes.is_empty() => {
            let scope = if report.other_recipe_gains_more() { " with the same recipe" } else { "" };
            return (
                Tone::Plain,
                format!("Nothing helped{scope}: no setting that was tried has a proven gain."),
            );
        }
        _ => match summary.baseline.samples_per_s {
            Some(before) => format!("{:.2}x faster for the training steps", rate / before),
            None => format!("{} {unit}", figures::rate(rate)),
        },
    };
    let (tone, doubt) = if is_proven { (Tone::Good, "") } else { (Tone::Unsure, ", but not proven") };
    (tone, format!("{}: {gain}{doubt}.", title(report, winner)))
}

fn title(report: &Report, winner: &Winner) -> String {
    let (space, config) = (&report.standings.space, &winner.setting.config);
    let mut of_recipe = report.record.plan.changes(config);
    of_recipe.retain(|name, _| knob::find(name).is_some_and(|knob| knob.effect >= Effect::Samples));
    match rounding::failure(&report.record, config) {
        _ if !winner.changes_recipe => "Best".to_owned(),
        _ if space.point(config).is_some_and(|point| space.changes_samples(&point)) => {
            format!("With another recipe ({})", describe(&of_recipe))
        }
        Some(_) => "With another recipe".to_owned(),
        None => "With another batch size".to_owned(),
    }
}

/// The rates and the interval behind the headline.
fn evidence(report: &Report, winner: &Winner) -> Option<String> {
    let Some(rate) = winner.setting.samples_per_s else {
        let why = report.standings.baseline()?.outcome().message.as_ref()?;
        return Some(format!("The baseline failed: {why}"));
    };
    let rate = format!("{} {}", figures::rate(rate), report.summary.rate_unit);
    let gain =
        winner.speedup.map(|s| format!("{:.2}x (95% interval {:.2} to {:.2})", s.ratio, s.low, s.high));
    if winner.changes.is_empty() && winner.verdict != Verdict::Faster {
        let needed = 1.0 + LEAST_GAIN;
        let candidate = gain.map(|gain| {
            format!(" The best candidate ran at {gain}; a gain needs all of that above {needed:.2}.")
        });
        return Some(format!("The baseline runs at {rate}.{}", candidate.unwrap_or_default()));
    }
    let before = report.summary.baseline.samples_per_s.map_or("failure".to_owned(), figures::rate);
    let gain = gain.map(|gain| format!(", which is {gain}")).unwrap_or_default();
    Some(format!("The steps run at {rate} against the baseline's {before}{gain}."))
}

/// The caution that goes with changes which alter the last digits of the results.
pub fn rounding_change(report: &Report, winner: &Winner) -> Option<String> {
    let plan = &report.record.plan;
    let rounds = |axis: &Axis| matches!(axis.effect, Effect::Rounding | Effect::NotDeterministic);
    let mut changes = plan.changes(&winner.setting.config);
    changes.retain(|name, _| plan.axes.iter().any(|axis| axis.name == *name && rounds(axis)));
    (!changes.is_empty())
        .then(|| format!("Rounding changes with {}, so results will differ slightly.", describe(&changes)))
}
