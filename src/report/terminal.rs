//! The closing summary: the answer first, then as much of the rest as fits one screen.

use std::path::Path;

use console::{measure_text_width, style, truncate_str};

use super::explanation::{self, Explanation};
use super::table::table;
use super::wording::{self, Answer, Tone};
use super::{Report, endurance};
use crate::analysis::winners::Scope;
use crate::analysis::{Entry, Objection};
use crate::figures;
use crate::journal::folder::{self, REPORT};
use crate::protocol::trial::Finding;
use crate::space::describe;
use crate::text::{printable, shell_path};

/// A line of the user's code is cut to this many columns, also in a log.
const LONGEST_CODE: usize = 120;

/// The room for the summary.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub rows: usize,
    pub columns: usize,
}

impl Screen {
    /// A file or a pipe, whose lines do not wrap.
    pub const LOG: Self = Self { rows: 40, columns: usize::MAX };

    /// Whether `lines` leave a row for the shell's prompt.
    fn holds(self, lines: &[String]) -> bool {
        let rows = |line: &String| measure_text_width(line).div_ceil(self.columns.max(1)).max(1);
        lines.iter().map(rows).sum::<usize>() < self.rows
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Findings {
    Whole,
    OneLineEach,
    CodesOnly,
}

/// The ranked rows, the lines of the diagnosis and the findings to show, from the most to the least.
/// The answers are never cut.
const DETAILS: [(usize, usize, Findings); 8] = [
    (8, usize::MAX, Findings::Whole),
    (5, usize::MAX, Findings::Whole),
    (3, usize::MAX, Findings::Whole),
    (0, usize::MAX, Findings::Whole),
    (0, 1, Findings::Whole),
    (0, 1, Findings::OneLineEach),
    (0, 1, Findings::CodesOnly),
    (0, 0, Findings::CodesOnly),
];

pub fn summary(report: &Report, out: &Path, screen: Screen) -> String {
    let answers: Vec<Answer> =
        wording::answers(report).into_iter().chain(endurance::answer(report)).collect();
    let explanation = explanation::of(report);
    let mut lines = Vec::new();
    for (ranked, explained, findings) in DETAILS {
        // The second winner's patch is left to the HTML report: mostly it repeats the first's.
        let room = if ranked > 0 { screen.rows / 2 } else { screen.rows / 3 };
        let patch = |index: usize| answers[index].patch.lines(room);
        let winners = answers
            .iter()
            .enumerate()
            .flat_map(|(index, answer)| [winner(answer), if index == 0 { patch(index) } else { Vec::new() }]);
        let listed = if report.record.diagnosis_only { ranked.clamp(2, 5) } else { ranked.clamp(2, 3) };
        let hot_lines =
            explanation.iter().take(explained).flat_map(|it| hot_lines(it, listed, screen)).collect();
        let mut blocks: Vec<Vec<String>> = match &explanation {
            Some(explanation) if report.record.diagnosis_only => {
                diagnosis(explanation, hot_lines).into_iter().chain(winners).collect()
            }
            _ => {
                let why = explanation.iter().flat_map(bottleneck).take(explained).collect();
                winners.chain([why, hot_lines, ranking(report, ranked)]).collect()
            }
        };
        blocks.extend([remarks(report, findings, screen), closing(report, out)]);
        blocks.retain(|block| !block.is_empty());
        lines = blocks.join(&String::new());
        if screen.holds(&lines) {
            break;
        }
    }
    lines.join("\n") + "\n"
}

/// The blocks that `diagnose` prints.
fn diagnosis(explanation: &Explanation, hot_lines: Vec<String>) -> Vec<Vec<String>> {
    let Explanation { headline, cause, rates, remedies, facts, .. } = explanation;
    let remedies = remedies.iter().map(|remedy| format!("  {}", printable(remedy)));
    vec![
        vec![style(headline).bold().to_string(), format!("  {cause}"), format!("  {rates}")],
        table(facts.iter().map(|(subject, fact)| vec![(*subject).to_owned(), fact.clone()]), 2),
        hot_lines,
        ["What to do next:".to_owned()].into_iter().chain(remedies).collect(),
    ]
}

fn hot_lines(explanation: &Explanation, count: usize, screen: Screen) -> Vec<String> {
    let rows = explanation.hot_lines.iter().take(count);
    let rows =
        table(rows.map(|[share, site, text]| vec![format!("{share:>4}"), site.clone(), text.clone()]), 3);
    let title = (!rows.is_empty()).then(|| "Slowest lines, as shares of a step:".to_owned());
    let cut = |row: &String| truncate_str(row, screen.columns.min(LONGEST_CODE), "...").into_owned();
    title.into_iter().chain(rows.iter().map(cut)).collect()
}

/// The diagnosis in short, for a sweep.
fn bottleneck(explanation: &Explanation) -> Vec<String> {
    let facts = explanation.facts.iter().filter(|(subject, _)| ["Ranks", "Validation"].contains(subject));
    let details = [explanation.cause.to_owned(), explanation.rates.clone()].into_iter();
    let details = details.chain(facts.map(|(subject, fact)| format!("{subject}: {fact}")));
    let details = details.map(|line| format!("  {}", printable(&line)));
    [style(&explanation.headline).bold().to_string()].into_iter().chain(details).collect()
}

fn winner(answer: &Answer) -> Vec<String> {
    let headline = style(printable(&answer.headline)).bold();
    let headline = match answer.tone {
        Tone::Good => headline.green(),
        Tone::Plain => headline,
        Tone::Unsure => headline.yellow(),
        Tone::Bad => headline.red(),
    };
    let indented = |line: &String| format!("  {}", printable(line));
    let mut lines = vec![headline.to_string()];
    lines.extend(answer.evidence.iter().map(indented));
    lines.extend(table(answer.changes.iter().map(|change| change.to_vec()), 3));
    lines.extend(answer.remarks.iter().map(indented));
    lines
}

/// The first `count` trials and the baseline. Only those that do its work per sample are ranked.
fn ranking(report: &Report, count: usize) -> Vec<String> {
    let (standings, summary, plan) = (&report.standings, &report.summary, &report.record.plan);
    let space = &standings.space;
    let rate = |entry: &Entry| entry.rate().map(|rate| rate.per_s);
    let mut ranked: Vec<&Entry> =
        standings.entries().iter().filter(|entry| Scope::SameWork.admits(space, &entry.point)).collect();
    ranked.retain(|entry| entry.objection != Some(Objection::SamplesUnknown));
    if count == 0 || ranked.is_empty() {
        return Vec::new();
    }
    ranked.sort_by(|a, b| rate(b).unwrap_or(0.0).total_cmp(&rate(a).unwrap_or(0.0)));
    let baseline = standings.baseline().and_then(rate);
    let is_baseline = |entry: &Entry| entry.point == *space.baseline();
    let row = |(rank, entry): (usize, &Entry)| {
        let changes = describe(&plan.changes(&entry.trial.config));
        let changes = if is_baseline(entry) { "(baseline)".to_owned() } else { changes };
        let barred = entry.objection.as_ref().map(|objection| format!("  [{}]", objection.code()));
        let ratio = rate(entry).zip(baseline).map(|(rate, baseline)| format!("{:.2}x", rate / baseline));
        let shown = rate(entry).map_or(entry.outcome().status.to_string(), figures::rate);
        vec![(rank + 1).to_string(), shown, ratio.unwrap_or_default(), changes + &barred.unwrap_or_default()]
    };
    let header = ["rank", summary.rate_unit, "vs baseline", "changes"].map(String::from).to_vec();
    let shown = ranked.into_iter().enumerate().filter(|(rank, entry)| *rank < count || is_baseline(entry));
    let mut set = summary.baseline.config.clone();
    set.retain(|name, _| !plan.inert.contains_key(name));
    let own = plan.to_apply(&set).is_empty();
    let set = if own { "the script's own settings".to_owned() } else { printable(&describe(&set)) };
    let mut lines = vec![format!("Search trials, against {set}")];
    lines.extend(table([header].into_iter().chain(shown.map(row)), 0));
    let resized = summary.best_by_image_size.iter().filter(|setting| **setting != summary.best.setting);
    for setting in resized.take(count / 2) {
        let rate = setting.samples_per_s.map(figures::rate).unwrap_or_default();
        let changes = printable(&describe(&plan.changes(&setting.config)));
        lines.push(format!("  Best at another image size: {rate} with {changes}"));
    }
    lines
}

fn remarks(report: &Report, detail: Findings, screen: Screen) -> Vec<String> {
    let summary = &report.summary;
    let on_cpu =
        |why: &String| style(format!("Ran on the CPU: {}", printable(why))).yellow().bold().to_string();
    let mut lines: Vec<String> = summary.cpu_reason.iter().map(on_cpu).collect();
    if !summary.inert_knobs.is_empty() && !report.record.diagnosis_only {
        lines.push(format!("Inert here, so not timed: {}", summary.inert_knobs.join(", ")));
    }
    let code = |finding: &Finding| style(format!("[{}]", printable(&finding.code))).yellow().to_string();
    let whole =
        summary.findings.iter().map(|finding| format!("{} {}", code(finding), printable(&finding.message)));
    match detail {
        Findings::Whole => lines.extend(whole),
        Findings::OneLineEach => {
            lines.extend(whole.map(|line| truncate_str(&line, screen.columns, "...").into_owned()))
        }
        Findings::CodesOnly => {
            let mut codes: Vec<String> = summary.findings.iter().map(code).collect();
            codes.dedup();
            lines.extend(
                (!codes.is_empty()).then(|| format!("Read these in the report: {}", codes.join(" "))),
            );
        }
    }
    lines
}

fn closing(report: &Report, out: &Path) -> Vec<String> {
    let folder = shell_path(out);
    let patch = report.summary.patch.as_ref().filter(|_| report.can_apply(&report.summary.best_same_recipe));
    let runnable = patch.is_some_and(|patch| !patch.through_run);
    let has_patch = patch.is_some_and(|patch| patch.file.is_some());
    let lines = [
        Some(format!("Results are in {folder}; open {} there.", REPORT)),
        has_patch.then(|| format!("To make the change: autotune apply {folder}")),
        runnable.then(|| format!("To train with the best settings and no change: autotune run {folder}")),
    ];
    let lines = wording::coverage(report).into_iter().chain(lines.into_iter().flatten());
    lines.map(|line| printable(&line)).collect()
}

/// What `verify` prints.
pub fn verification(report: &Report, out: &Path) -> String {
    let mut lines = endurance::answer(report).map(|answer| winner(&answer)).unwrap_or_default();
    if let Some(verify) = &report.summary.verify {
        for finding in verify.long_run.findings(report.summary.rate_unit) {
            let code = style(format!("[{}]", finding.code)).yellow();
            lines.extend([String::new(), format!("{code} {}", finding.message)]);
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
