//! Words the result of `verify --quality`, and writes its curves as `quality.csv`.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::Report;
use super::tone::Tone;
use super::trials::inert_text;
use crate::analysis::quality::candidates::batch_ratio;
use crate::analysis::quality::runs::Run;
use crate::analysis::quality::{Quality, QualityCheck, QualityEntry, QualityVerdict};
use crate::analysis::{Summary, Winner};
use crate::figures;
use crate::journal::Record;
use crate::space::{Config, describe};
use crate::text::shell_path;

#[derive(Serialize)]
pub struct QualityText {
    pub tone: Tone,
    pub headline: String,
    pub baseline: String,
    /// For each candidate: its verdict, its time to the baseline's loss, its last loss and its changes.
    pub rows: Vec<[String; 4]>,
    pub remarks: Vec<String>,
}

/// A configuration by its changes that bear on learning, or by all if those do not tell it from the others.
pub fn label(record: &Record, config: &Config) -> String {
    let changes = |config: &Config| record.plan.changes(config);
    let bearing = |config: &Config| {
        let mut changes = changes(config);
        changes.retain(|name, _| {
            record.plan.axes.iter().all(|axis| axis.name != *name || axis.effect.changes_results())
        });
        changes
    };
    let candidates = record.quality.iter().flat_map(|plan| &plan.candidates);
    let is_ambiguous = candidates.filter(|other| bearing(other) == bearing(config)).count() > 1;
    match if is_ambiguous { changes(config) } else { bearing(config) } {
        changes if changes.is_empty() => "baseline".to_owned(),
        changes => describe(&changes),
    }
}

/// `out` is the results folder, for the commands to run next. The report itself may be moved.
pub fn text(report: &Report, out: Option<&Path>) -> Option<QualityText> {
    let Report { record, summary, .. } = report;
    let (entries, check) = summary.quality.as_ref().zip(summary.quality_check.as_ref())?;
    let folder = out.map_or("DIR".to_owned(), shell_path);
    let row = |entry: &QualityEntry| {
        let verdict = if entry.verdict == QualityVerdict::AsGood { "as good" } else { entry.verdict.into() };
        let time = entry
            .time_to_loss_s
            .zip(entry.time_ratio)
            .map_or("not reached".to_owned(), |(seconds, ratio)| {
                format!("reached in {} ({ratio:.2}x)", figures::duration(seconds))
            });
        let loss =
            entry.loss.map(|loss| format!("last loss {}{}", figures::loss(loss), at_size(entry.image_size)));
        [verdict.to_owned(), time, loss.unwrap_or_default(), label(record, &entry.to_apply)]
    };
    let notes = entries.iter().flat_map(|entry| {
        let reason = entry.reason.iter().map(|reason| format!("{reason}."));
        reason
            .chain(cautions(record, entry))
            .map(|note| format!("With {}, {note}", label(record, &entry.to_apply)))
    });
    let settling_s = entries.iter().filter_map(|entry| entry.settles_in_s).reduce(f64::max);
    let settling = settling_s.map(|seconds| {
        format!(
            "To settle what is unknown: autotune verify {folder} --quality --for {}",
            figures::option_time(seconds)
        )
    });
    let next = summary.quickest_as_good.as_ref().map(|winner| {
        format!(
            "Next: autotune apply {folder}{}",
            if winner.changes_recipe { " --allow-recipe-change" } else { "" }
        )
    });
    let (tone, headline) = headline(report, entries, check);
    Some(QualityText {
        tone,
        headline,
        baseline: baseline(check),
        rows: entries.iter().map(row).collect(),
        remarks: scope(entries, check).into_iter().chain(notes).chain(settling).chain(next).collect(),
    })
}

fn headline(report: &Report, entries: &[QualityEntry], check: &QualityCheck) -> (Tone, String) {
    let Report { record, summary, .. } = report;
    let worse = summary.quality_of(&summary.best).filter(|entry| entry.verdict == QualityVerdict::Worse);
    let worse = worse.map(|entry| {
        format!("The model learns worse with the fastest settings ({}).", label(record, &entry.config))
    });
    let as_good =
        summary.quickest_as_good.as_ref().and_then(|winner| summary.quality_of(winner)).map(|entry| {
            let speed = entry
                .time_ratio
                .map(|ratio| format!(", and gets to the baseline's loss {ratio:.2}x as fast"));
            format!("learns as well with {}{}.", label(record, &entry.to_apply), speed.unwrap_or_default())
        });
    match (worse, as_good) {
        (Some(worse), Some(as_good)) => (Tone::Bad, format!("{worse} It {as_good}")),
        (Some(worse), None) => (Tone::Bad, worse),
        (None, Some(as_good)) => (Tone::Good, format!("The model {as_good}")),
        _ if entries.iter().all(|entry| entry.verdict == QualityVerdict::Worse) => {
            (Tone::Bad, "The model learns worse with every candidate.".to_owned())
        }
        _ if check.whole_job => (Tone::Unsure, "No candidate is shown to learn as well.".to_owned()),
        _ => (
            Tone::Unsure,
            "Only the start of the job was run, so no candidate is shown to learn as well.".to_owned(),
        ),
    }
}

fn at_size(image_size: Option<i64>) -> String {
    image_size.map(|size| format!(" at {size} px")).unwrap_or_default()
}

fn baseline(check: &QualityCheck) -> String {
    let time =
        check.time_to_loss_s.map(|seconds| format!(", first reached in {}", figures::duration(seconds)));
    let noise = check
        .deviation
        .map(|it| format!(" Its {} seeds differ by about {}.", check.seeds, figures::rough_rate(it)));
    let (loss, size) = (figures::loss(check.loss), at_size(check.image_size));
    format!(
        "The baseline's last validation loss is {loss}{size}{}.{}",
        time.unwrap_or_default(),
        noise.unwrap_or_default()
    )
}

/// What the losses are of, and what they leave open.
fn scope(entries: &[QualityEntry], check: &QualityCheck) -> Vec<String> {
    let covered = (!check.whole_job).then(|| match check.covered_share {
        Some(share) if share < 0.01 => {
            "The runs cover less than 1% of the job, and say nothing about the rest.".to_owned()
        }
        Some(share) => format!(
            "The runs cover the first {} of the job, and say nothing about the rest.",
            figures::percent(share)
        ),
        None => "The runs cover only the start of a job of unknown length, and say nothing about the rest."
            .to_owned(),
    });
    let held_out = check.held_out_samples.map(|samples| {
        format!("The script gave no validation loss to judge by, so {samples} training samples were held out of these runs.")
    });
    let sizes_differ =
        entries.iter().any(|entry| entry.image_size.is_some_and(|size| Some(size) != check.image_size));
    let sizes = sizes_differ
        .then(|| "Each model was validated at the size shown, and must be used at that size too.".to_owned());
    [covered, held_out, sizes].into_iter().flatten().collect()
}

/// What the user has to see to by hand. Each follows "With CHANGES, ".
fn cautions(record: &Record, entry: &QualityEntry) -> Option<String> {
    let ratio = batch_ratio(record, &entry.config);
    match (entry.verdict, entry.counts_steps, entry.keeps_schedule) {
        (QualityVerdict::Worse, ..) => None,
        (_, true, _) if ratio > 1.0 => Some(format!(
            "the script goes on beyond the baseline's samples, where this run was stopped. If it counts steps, divide \
             them and those of its schedule by {ratio}."
        )),
        (_, _, false) if ratio != 1.0 => {
            Some("the learning rate takes another course in samples than the baseline's.".to_owned())
        }
        _ => None,
    }
}

/// What `apply` and `run` say of a winner that was judged.
pub fn of_winner(record: &Record, summary: &Summary, winner: &Winner) -> Option<String> {
    let entry = summary.quality_of(winner)?;
    let found = match (entry.verdict, &entry.reason) {
        (QualityVerdict::AsGood, _) => "found that the model learns as well".to_owned(),
        (QualityVerdict::Worse, _) => "found that the model learns worse".to_owned(),
        (QualityVerdict::Unknown, reason) => {
            format!("gave no verdict: {}", reason.as_deref().unwrap_or_default())
        }
    };
    let caution = cautions(record, entry).map(|caution| format!(" With it, {caution}")).unwrap_or_default();
    Some(format!(
        "This changes the recipe ({}). `verify --quality` {found}.{caution}",
        label(record, &winner.setting.config)
    ))
}

/// A row for each validation of each run. `None` until there are any.
pub fn csv(report: &Report) -> Result<Option<Vec<u8>>> {
    let Some(quality) = Quality::of(&report.record, &report.standings) else { return Ok(None) };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "trial",
        "candidate",
        "seed",
        "samples",
        "seconds",
        "validation_loss",
        "validated_samples",
        "image_size",
    ])?;
    for trial in report.record.quality_trials() {
        let (run, name) =
            (Run::new(trial, &quality.reference), inert_text(label(&report.record, &trial.config)));
        for point in &run.points {
            let (samples, seconds) = (point.samples * report.record.ranks(), format!("{:.3}", point.seconds));
            let seed = trial.purpose.seed();
            writer.serialize((
                trial.id,
                &name,
                seed,
                samples,
                seconds,
                point.loss,
                run.validated_samples,
                run.image_size,
            ))?;
        }
    }
    Ok(Some(writer.into_inner()?))
}
