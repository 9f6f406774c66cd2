//! `report.html`: one file with the verdict, the charts and every trial, which needs no network.

use std::sync::Arc;

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::chart::{Chart, render};
use super::wording::{self, Answer};
use super::{Report, coverage, endurance, explanation, obstacle, quality, trials};
use crate::analysis::setup;
use crate::figures;
use crate::journal::{Trial, columns};
use crate::space::describe;

/// The columns of `trials.csv` that the table shows besides the knobs, where some trial has a value.
const RESULTS: [(&str, Format); 11] = [
    ("status", Format::Text),
    ("samples_per_s", Format::Rate),
    ("samples_per_s_low", Format::Rate),
    ("samples_per_s_high", Format::Rate),
    ("probe", Format::Text),
    ("step_ms", Format::Rate),
    ("data_wait_percent", Format::Tenths),
    ("compile_s", Format::Tenths),
    ("peak_host_bytes", Format::Mebibytes),
    ("peak_gpu_bytes", Format::Mebibytes),
    ("message", Format::Text),
];
/// So many of them come before the knobs, to be seen without scrolling.
const LEADING: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Rate,
    Tenths,
    Mebibytes,
}

/// The template escapes every text but the charts', which plotters has escaped.
pub fn page(report: &Report, charts: &[Chart]) -> Result<String> {
    let (plan, summary) = (&report.record.plan, &report.summary);
    let answers: Vec<Answer> =
        wording::answers(report).into_iter().chain(endurance::answer(report)).collect();
    let resized = summary.best_by_image_size.iter().filter(|setting| **setting != summary.best.setting);
    let resized =
        resized.map(|it| (it.samples_per_s.map(figures::rate), describe(&plan.changes(&it.config))));
    let page = json!({
        "subject": setup::subject(&plan.workload),
        "answers": answers,
        "quality": quality::text(report, None),
        "explanation": explanation::of(report),
        "coverage": coverage::lines(report),
        "cause": obstacle::of(report),
        "way_to_try_more": coverage::way_to_try_more(report).filter(|_| !report.has_change()),
        "resized": resized.collect::<Vec<_>>(),
        "unit": summary.rate_unit,
        "cpu_reason": summary.cpu_reason,
        "runnable": plan.workload.is_script() && !summary.best_same_recipe.changes.is_empty(),
        "findings": summary.findings,
        "inert": plan.inert,
        "charts": charts.iter().map(picture).collect::<Result<Vec<Value>>>()?,
        "table": table(report),
        "environment": setup::facts(&report.record),
        "style": include_str!("report.css"),
        "script": include_str!("table.js"),
    });
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's extension is what turns escaping on.
    Ok(engine.render_named_str("report.html", include_str!("report.html"), Serde(page))? + "\n")
}

fn picture(Chart { name, figure, .. }: &Chart) -> Result<Value> {
    let svg = render::svg(figure)?;
    Ok(json!({ "name": name, "title": figure.title, "width": figure.width as u32, "svg": svg }))
}

fn table(report: &Report) -> Value {
    let (names, summary) = (trials::header(report), &report.summary);
    let rows: Vec<Vec<String>> =
        report.record.trials.iter().map(|trial| trials::row(report, trial)).collect();
    let first_result = names.len() - columns::AFTER_KNOBS.len();
    let result = |(name, format): (&str, Format)| {
        let column = first_result + columns::AFTER_KNOBS.iter().position(|known| *known == name)?;
        rows.iter().any(|row| !row[column].is_empty()).then_some((column, format))
    };
    let mut shown: Vec<(usize, Format)> = (0..first_result).map(|column| (column, Format::Text)).collect();
    shown.retain(|&(column, _)| !summary.inert_knobs.contains(&names[column]));
    let knobs = shown.split_off(columns::BEFORE_KNOBS.len());
    let [leading, trailing] =
        [&RESULTS[..LEADING], &RESULTS[LEADING..]].map(|part| part.iter().copied().filter_map(result));
    shown.extend(leading);
    let (ratio_at, baseline) = (shown.len(), report.standings.baseline().and_then(|entry| entry.rate()));
    shown.extend(knobs.into_iter().chain(trailing));
    let title = |&(column, format): &(usize, Format)| match names[column].as_str() {
        "samples_per_s" => summary.rate_unit.to_owned(),
        "samples_per_s_low" => "95% low".to_owned(),
        "samples_per_s_high" => "95% high".to_owned(),
        name if format == Format::Mebibytes => name.replace("bytes", "MiB"),
        name => name.to_owned(),
    };
    let row = |(trial, cells): (&Arc<Trial>, &Vec<String>)| {
        let class = match () {
            () if trial.outcome.status.has_failed() => "failed",
            () if trial.purpose.probe().is_some() => "",
            () if trial.config == summary.baseline.config => "baseline",
            () if trial.config == summary.best.setting.config => "best",
            () => "",
        };
        let mut cells: Vec<String> =
            shown.iter().map(|&(column, format)| format.apply(&cells[column])).collect();
        let rates = trial.outcome.rate.zip(baseline).filter(|_| trial.purpose.probe().is_none());
        cells.insert(
            ratio_at,
            rates.map(|(own, base)| format!("{:.2}", own.per_s / base.per_s)).unwrap_or_default(),
        );
        json!({ "class": class, "cells": cells })
    };
    let mut header: Vec<String> = shown.iter().map(title).collect();
    header.insert(ratio_at, "vs baseline".to_owned());
    json!({ "header": header, "rows": report.record.trials.iter().zip(&rows).map(row).collect::<Vec<_>>() })
}

impl Format {
    fn apply(self, cell: &str) -> String {
        match (self, cell.parse::<f64>()) {
            (Self::Text, _) | (_, Err(_)) => cell.to_owned(),
            (Self::Rate, Ok(number)) => figures::rate(number),
            (Self::Tenths, Ok(number)) => format!("{number:.1}"),
            (Self::Mebibytes, Ok(bytes)) => format!("{:.0}", bytes / f64::from(1 << 20)),
        }
    }
}
