//! The terminal summary, the lines to change, and the CSV files.

use std::path::Path;

use super::{Knob, number, rated, record, sweep, timed};
use crate::journal::columns;
use crate::protocol::trial::Finding;
use crate::report::terminal::{self, Screen};
use crate::report::{Report, steps, trials};
use crate::trial::{Outcome, Status};
use crate::workload::{Script, Workload};

const KNOBS: [Knob; 3] = [("num_workers", "0,1,2,4,8"), ("precision", "fp32,bf16"), ("batch_size", "32,64")];

/// Two winners of a script, with `findings` long findings.
fn tuned_script(findings: usize) -> Report {
    let mut record = record(&KNOBS, |config| {
        let mixed = if config["precision"] == "bf16".into() { 1.5 } else { 1.0 };
        Some(rated((1.0 + number(config, "num_workers")) * number(config, "batch_size") * mixed))
    });
    let command = ["python", "train.py"].map(String::from).to_vec();
    record.plan.workload = Workload::Script(Script {
        command,
        env: Default::default(),
        folder: "/job".into(),
        ..Script::default()
    });
    record.environment.device.id = "cuda:0".into();
    let finding =
        |index| Finding { code: format!("code-{index}"), message: "\u{1b}[2Jwordy ".repeat(20) + "end" };
    record.plan.findings = (0..findings).map(finding).collect();
    Report::new(record)
}

fn summary(report: &Report, screen: Screen) -> String {
    terminal::summary(report, Path::new("my results"), screen)
}

#[test]
fn the_summary_leads_with_the_answer_and_the_lines_to_change() {
    let text = console::strip_ansi_codes(&summary(&tuned_script(0), Screen::LOG)).into_owned();
    assert!(
        text.starts_with(
            "Best with the same recipe, unconfirmed: 432.0 samples/s against the baseline's 32.00"
        )
    );
    let expected = [
        "num_workers=8",
        "with torch.autocast(\"cuda\", torch.bfloat16):",
        "Best with another batch size",
        "the learning rate needs a look",
        "(baseline)",
        "Results are in 'my results'",
    ];
    let places = expected.map(|part| text.find(part).unwrap_or_else(|| panic!("no `{part}` in {text}")));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn compiling_is_advised_in_a_form_that_captures_any_model_and_keeps_checkpoints() {
    let mut record = record(&[("compile", "false,reduce-overhead")], |config| {
        Some(rated(if config["compile"] == false.into() { 10.0 } else { 20.0 }))
    });
    record.plan.workload = tuned_script(0).record.plan.workload.clone();
    let text = summary(&Report::new(record), Screen::LOG);
    assert!(text.contains("compiled = torch.compile(model, mode=\"reduce-overhead\")"), "{text}");
}

#[test]
fn a_small_screen_loses_detail_but_no_answer_and_no_finding() {
    for (rows, columns, findings) in [(24, 80, 0), (24, 80, 1), (24, 80, 9), (30, 100, 3), (60, 120, 3)] {
        let text = summary(&tuned_script(findings), Screen { rows, columns });
        let taken = text.lines().map(|line| console::measure_text_width(line).div_ceil(columns).max(1));
        assert!(taken.sum::<usize>() < rows, "{text}");
        assert!(
            text.contains("num_workers=8")
                && text.contains("another batch size")
                && !text.contains("\u{1b}[2J")
        );
        assert!((0..findings).all(|index| text.contains(&format!("[code-{index}]"))), "{text}");
        assert!(rows < 60 || text.contains("rank") && text.contains("wordy end"), "{text}");
    }
}

#[test]
fn text_that_a_spreadsheet_would_run_is_neutralised_and_numbers_are_not() {
    let report =
        sweep(&[("=name", "-1,-x,@a,+b,＝c,plain")], |_| Some(Outcome::failed(Status::Crashed, " =cmd()")));
    let bytes = trials::csv(&report).unwrap();
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(bytes.as_slice());
    let rows: Vec<_> = reader.into_records().map(Result::unwrap).collect();
    assert_eq!(
        rows.iter().map(|row| &row[2]).collect::<Vec<_>>(),
        ["'=name", "-1", "'-x", "'@a", "'+b", "'＝c", "plain"]
    );
    assert_eq!(rows[1].iter().next_back(), Some("' =cmd()"));
}

fn steps_csv() -> String {
    let mut bytes = Vec::new();
    steps::write(&record(&[("a", "1")], |_| Some(timed(8, 0.000_025, 1.5))), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn each_step_is_a_row_that_says_whether_it_was_timed() {
    let text = steps_csv();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines.len(), 13);
    assert_eq!(lines[2], "0,1,1500.025,0.025,0.000,8,,false,false,false,false");
    assert_eq!(lines[3], "0,2,1500.025,0.025,0.000,8,,true,false,false,false");
}

#[test]
fn the_manual_defines_every_column_and_key() {
    let summary = serde_json::to_value(tuned_script(1).summary).unwrap();
    let objects =
        ["", "/best", "/best/changes/0", "/search", "/findings/0"].map(|path| summary.pointer(path).unwrap());
    let keys = objects.into_iter().flat_map(|object| object.as_object().unwrap().keys()).map(String::as_str);
    let steps = steps_csv();
    let columns = columns::BEFORE_KNOBS.into_iter().chain(columns::AFTER_KNOBS);
    for name in keys.chain(columns).chain(steps.lines().next().unwrap().split(',')) {
        assert!(
            include_str!("../../../docs/reference.md").contains(&format!("`{name}`")),
            "docs/reference.md lacks {name}"
        );
    }
}
