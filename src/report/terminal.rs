//! What a command prints last: a sweep's gain, change and next step in a few lines, or a whole diagnosis.
//!
//! Whatever a sweep's summary leaves out is in `report.html`.

use std::path::Path;

use console::{style, truncate_str};

use super::explanation::{self, Explanation};
use super::table::table;
use super::tone::Tone;
use super::wording::{self, Answer};
use super::{Report, coverage, endurance, image_sizes, obstacle, quality};
use crate::analysis::Verdict;
use crate::figures;
use crate::journal::folder::{self, BEST, REPORT};
use crate::protocol::trial::Finding;
use crate::space::describe;
use crate::text::{printable, shell_line, shell_path};

/// A line of the user's code is cut to this many columns.
const LONGEST_CODE: usize = 120;
const SLOWEST_LINES: usize = 5;
/// The findings which mean that the training is wrong, or will fail.
const WARNINGS: [&str; 8] = [
    "gpu-unused",
    "duplicate-samples",
    "workers-change-data",
    "last-batch-of-one",
    "workers-copy-data",
    "memory-growth",
    "broken-images",
    "image-layout",
];

pub fn summary(report: &Report, out: &Path) -> String {
    let mut blocks = match explanation::of(report).filter(|_| report.record.diagnosis_only) {
        Some(explanation) => diagnosis(report, &explanation),
        None => vec![result(report, out), cautions(report, out)],
    };
    let spent = if report.record.diagnosis_only { "Diagnosing" } else { "Tuning" };
    let time = figures::duration(report.summary.search.elapsed_s - report.record.diagnosis_s);
    let device = &report.summary.device;
    let page = shell_path(&out.join(REPORT));
    blocks.push(vec![printable(&format!("{spent} took {time} on {device}. The details are in {page}"))]);
    blocks.retain(|block| !block.is_empty());
    blocks.join(&String::new()).join("\n") + "\n"
}

/// The gain of the winner that keeps the recipe, its change, and what to do next.
fn result(report: &Report, out: &Path) -> Vec<String> {
    let summary = &report.summary;
    let winner = &summary.best_same_recipe;
    let validation = summary.patch.as_ref().map(|patch| describe(&patch.validation)).unwrap_or_default();
    let rows = [
        ("Change:", Some(describe(&report.record.plan.changes(&winner.setting.config)))),
        ("Change:", (!validation.is_empty()).then(|| format!("{validation} in the validation loader"))),
        ("Note:", wording::rounding_change(report, winner)),
        ("Cause:", obstacle::of(report)),
    ];
    let rows = rows.into_iter().filter_map(|(label, text)| Some((label, text.filter(|it| !it.is_empty())?)));
    let rows = rows.chain(["Next:", "Then:"].into_iter().zip(next_steps(report, out)));
    let answer = wording::answer(report, winner);
    let rows = table(rows.map(|(label, text)| vec![label.to_owned(), text]), 2);
    [headline(&answer)].into_iter().chain(rows).collect()
}

fn next_steps(report: &Report, out: &Path) -> Vec<String> {
    let (winner, folder) = (&report.summary.best_same_recipe, shell_path(out));
    let is_script = report.record.plan.workload.is_script();
    match report.summary.patch.as_ref().filter(|_| report.can_apply(winner)) {
        Some(patch) => {
            let apply = patch.file.map(|_| format!("autotune apply {folder}"));
            apply.into_iter().chain([shell_line(&patch.command)]).collect()
        }
        None if winner.changes.is_empty() => coverage::way_to_try_more(report).into_iter().collect(),
        None if !is_script => vec![format!("Take the settings from {}", shell_path(&out.join(BEST)))],
        None if winner.verdict == Verdict::Faster => {
            vec![format!("Tune again to prove the gain, or train without a proof: autotune run {folder}")]
        }
        None => {
            vec!["Repeat the command to prove the gain, with a larger --budget if it had one.".to_owned()]
        }
    }
}

/// What the user must not miss, a line each.
fn cautions(report: &Report, out: &Path) -> Vec<String> {
    let summary = &report.summary;
    let other_recipe =
        report.other_recipe_gains_more().then(|| wording::answer(report, &summary.best).headline);
    let verified = endurance::answer(report).map(|answer| headline(&answer));
    let objection = report.standings.baseline().and_then(|entry| Some(entry.objection.as_ref()?.code()));
    // Any finding may hold the reason why the baseline does not run.
    let has_failed = summary.baseline.samples_per_s.is_none();
    let is_warning =
        |found: &&Finding| has_failed || WARNINGS.into_iter().chain(objection).any(|code| code == found.code);
    let warnings = summary.findings.iter().filter(is_warning).map(finding);
    let sizes = image_sizes::line(report).map(|line| printable(&line));
    let is_unjudged = other_recipe.is_some() || summary.best_by_image_size.len() > 1;
    let quality = match quality::text(report, Some(out)) {
        Some(text) => Some(headline_in(text.tone, &text.headline)),
        None => is_unjudged.then(|| {
            let check = format!(" To find out: autotune verify {} --quality", shell_path(out));
            let check = if report.record.plan.workload.is_script() { &check } else { "" };
            format!("Another recipe may change what the model learns.{check}")
        }),
    };
    other_recipe.into_iter().chain(sizes).chain(quality).chain(verified).chain(warnings).collect()
}

/// The blocks that `diagnose` prints.
fn diagnosis(report: &Report, explanation: &Explanation) -> Vec<Vec<String>> {
    let Explanation { headline, cause, rates, remedies, facts, hot_lines } = explanation;
    let rows = hot_lines.iter().take(SLOWEST_LINES).flatten();
    let rows =
        table(rows.map(|[share, site, text]| vec![format!("{share:>4}"), site.clone(), text.clone()]), 3);
    let title = (!rows.is_empty()).then(|| "Slowest lines, as shares of a step:".to_owned());
    let rows = rows.iter().map(|row| truncate_str(row, LONGEST_CODE, "...").into_owned());
    let remedies = remedies.iter().map(|remedy| format!("  {}", printable(remedy)));
    let on_cpu =
        |why: &String| style(format!("Ran on the CPU: {}", printable(why))).yellow().bold().to_string();
    let summary = &report.summary;
    vec![
        vec![style(headline).bold().to_string(), format!("  {cause}"), format!("  {rates}")],
        table(facts.iter().map(|(subject, fact)| vec![(*subject).to_owned(), fact.clone()]), 2),
        title.into_iter().chain(rows).collect(),
        ["What to do next:".to_owned()].into_iter().chain(remedies).collect(),
        summary.cpu_reason.iter().map(on_cpu).chain(summary.findings.iter().map(finding)).collect(),
    ]
}

fn headline(answer: &Answer) -> String {
    headline_in(answer.tone, &answer.headline)
}

fn headline_in(tone: Tone, text: &str) -> String {
    let headline = style(printable(text)).bold();
    match tone {
        Tone::Good => headline.green(),
        Tone::Plain => headline,
        Tone::Unsure => headline.yellow(),
        Tone::Bad => headline.red(),
    }
    .to_string()
}

fn finding(finding: &Finding) -> String {
    format!("{} {}", style(format!("[{}]", printable(&finding.code))).yellow(), printable(&finding.message))
}

/// What `verify` prints.
pub fn verification(report: &Report, out: &Path) -> String {
    let mut lines = Vec::new();
    if let Some((answer, verify)) = endurance::answer(report).zip(report.summary.verify.as_ref()) {
        lines.push(headline(&answer));
        lines.extend(
            answer.evidence.iter().chain(&answer.remarks).map(|line| format!("  {}", printable(line))),
        );
        for found in verify.long_run.findings(report.summary.rate_unit) {
            lines.extend([String::new(), finding(&found)]);
        }
        lines.push(String::new());
        if verify.status.has_failed() {
            lines.push(format!("Its output is in {}.", shell_path(&folder::trial_log(out, verify.trial))));
        }
        let chart = out.join(folder::CHARTS).join("verify.png");
        let shown = if chart.exists() { format!("{} and ", shell_path(&chart)) } else { String::new() };
        lines.push(format!("See {shown}{}.", shell_path(&out.join(REPORT))));
    }
    lines.join("\n") + "\n"
}

/// What `verify --quality` prints.
pub fn quality(report: &Report, out: &Path) -> String {
    let Some(text) = quality::text(report, Some(out)) else { return String::new() };
    let [chart, page] =
        [out.join(folder::CHARTS).join("quality.png"), out.join(REPORT)].map(|it| shell_path(&it));
    let blocks = [
        vec![headline_in(text.tone, &text.headline), format!("  {}", text.baseline)],
        table(text.rows.into_iter().map(Vec::from), 4),
        text.remarks
            .iter()
            .map(|remark| printable(remark))
            .chain([format!("See {chart} and {page}.")])
            .collect(),
    ];
    blocks.join(&String::new()).join("\n") + "\n"
}
